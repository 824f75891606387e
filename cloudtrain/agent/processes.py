"""Finding and ending all the processes of a run."""

import contextlib
import time
from pathlib import Path

import psutil

MARK = "CLOUDTRAIN_RUN_ID"
_KILL_SECONDS = 20


def identity(pid: int) -> str:
    """Names one process for ever: process ids are reused, and the clock can be set."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return ""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return "" if state == b"Z" else f"{pid} {int(fields[18])} {boot}"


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
    """SIGTERM to all, unless someone else has sent it; SIGKILL to those left after `grace`."""
    for process in of_run(run_id, supervisor) if warn else ():
        with contextlib.suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + grace
    while (left := of_run(run_id, supervisor)) and time.monotonic() < deadline + _KILL_SECONDS:
        for process in left if time.monotonic() >= deadline else ():
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)


def _marked(run_id: str) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(MARK) == run_id
    ]
