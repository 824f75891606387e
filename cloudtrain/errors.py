"""Errors that a user can cause. Each message names the cause and the next step."""

import contextlib
import errno
from collections.abc import Iterator


class CloudtrainError(Exception):
    """Shown to the user as it is, with no traceback."""

    exit_code = 1


class UsageError(CloudtrainError):
    """The command line or the config must change before another try."""

    exit_code = 2


class UnreachableError(CloudtrainError):
    """The machine or the cloud did not answer; the same call may work later."""


@contextlib.contextmanager
def explained(where: str = "this computer") -> Iterator[None]:
    """Turn trouble with files into a message."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CloudtrainError(explain(error, where)) from error


def explain(error: OSError, where: str) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk of {where} is full. Free some space there, then try again."
    file = f" ({error.filename})" if error.filename else ""
    return f"{error.strerror or error}{file} on {where}. Put that right, then try again."
