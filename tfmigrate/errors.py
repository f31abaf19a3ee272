"""The exceptions that reach the user as a message."""


class CannotProceed(Exception):
    """The job cannot be done. The message says where and why; the command exits with status 2."""


class NetworkNeeded(CannotProceed):
    """A trial was stopped on its way to `address`. On a terminal, the user is asked `question` instead."""

    def __init__(self, message: str, address: str, question: str) -> None:
        super().__init__(message)
        self.address, self.question = address, question
