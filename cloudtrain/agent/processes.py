"""Finding and ending all the processes of a run."""

import contextlib
import os
import time
from pathlib import Path

import psutil

MARK = "CLOUDTRAIN_RUN_ID"
_KILL_SECONDS = 20
_SHELLS = ("bash", "sh", "dash", "zsh")


def identity(pid: int) -> str:
    """Names one process for ever: process ids are reused, and the clock can be set."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return ""
    return "" if state == b"Z" else f"{pid} {int(fields[18])} {boot_id()}"


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def find(known: str) -> int | None:
    """The id of the process with this identity, if it lives."""
    pid = int(known.split()[0]) if known else 0
    return pid if known and identity(pid) == known else None


def of_run(run_id: str, supervisor: int | None) -> set[psutil.Process]:
    """The supervisor's descendants or, if it is dead, whatever carries the run's mark."""
    found = set()
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(supervisor).children(True) if supervisor else _marked(run_id):
            with contextlib.suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    found.add(process)
    return found


def end(run_id: str, supervisor: int | None, grace: float, *, warn: bool = True) -> None:
    """SIGTERM, unless someone else is sending it; SIGKILL to those left after `grace`.

    The trainer hears first: it could not save once its data loaders or its `tee` had died.
    """
    began, warned = time.monotonic(), set[psutil.Process]()
    while left := of_run(run_id, supervisor):
        waited = time.monotonic() - began
        if waited > grace + _KILL_SECONDS:
            return
        for process in left:
            with contextlib.suppress(psutil.Error):
                if waited >= grace:
                    process.kill()
                elif warn and process not in warned:  # noqa: SIM102
                    if waited > 0.75 * grace or not _serves(process, left):
                        process.terminate()
                        warned.add(process)
        time.sleep(0.05)


def _serves(process: psutil.Process, run: set[psutil.Process]) -> bool:
    """Whether it is another's worker, or reads another's output."""
    if (
        (parent := process.parent()) in run
        and parent
        and os.path.basename(parent.exe()) not in _SHELLS
    ):
        return True
    source = _opened(process, 0)
    writers = (other for other in run - {process} if _opened(other, 1) == source)
    return source.startswith("pipe:") and any(writers)


def _opened(process: psutil.Process, descriptor: int) -> str:
    try:
        return os.readlink(f"/proc/{process.pid}/fd/{descriptor}")
    except OSError:
        return ""


def _marked(run_id: str) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(MARK) == run_id
    ]
