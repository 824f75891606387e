"""The machine's lock: one client at a time changes the project's files or starts its job."""

import contextlib
import os
import signal
from pathlib import Path
from typing import TextIO

from cloudtrain.agent import processes
from cloudtrain.basics.waiting import attempts
from cloudtrain.errors import CloudtrainError


def take(file: Path, client: str) -> TextIO:
    """Held until the result is closed, or this process ends."""
    import fcntl

    file.parent.mkdir(parents=True, exist_ok=True)
    lock = file.open("a+")
    for _ in attempts(60, "An earlier command is still busy on the machine. Try again."):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        holder, _, process = file.read_text().partition("\n")
        if process and holder != client:
            raise CloudtrainError(
                "Another computer is working on this project's machine. "
                "Wait until it has finished, then try again."
            )
        # A client runs one command at a time, so this is what a broken link left of its last.
        if pid := processes.find(process):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    # It must be possible to clean up a full disk.
    with contextlib.suppress(OSError):
        file.write_text(f"{client}\n{processes.identity(os.getpid())}")
    return lock
