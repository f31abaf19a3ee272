"""Commands, configuration and exit status."""
