"""What each command does, from the files of a project to its result."""
