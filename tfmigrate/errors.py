"""The one exception that reaches the user as a message."""


class CannotProceed(Exception):
    """The job cannot be done. The message says where and why; the command exits with status 2."""
