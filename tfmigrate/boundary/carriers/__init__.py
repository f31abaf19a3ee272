"""The ways in which a value crosses, plainest first: an argument, a variable, a callback."""
