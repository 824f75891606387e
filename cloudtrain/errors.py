"""Errors that a user can cause. Each message names the cause and the next step."""


class CloudtrainError(Exception):
    """Shown to the user as it is, with no traceback."""

    exit_code = 1


class UsageError(CloudtrainError):
    """The command line or the config must change before another try."""

    exit_code = 2


class UnreachableError(CloudtrainError):
    """The machine or the cloud did not answer; the same call may work later."""
