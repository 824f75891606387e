"""Whether a machine is in use: a job, a client at work, or a login."""

import contextlib
import os
import re
import time
from pathlib import Path

import psutil

from cloudtrain.agent import processes
from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.place import Place

# A client whose link died in silence holds the machine no longer than this.
_LEASE_SECONDS = 3600
_LOGIN = re.compile(rb"sshd(-session)?: [^\s\[]\S*")
# One of our own connections has started its agent by then.
_LOGIN_AGE = 3


def leases(place: Place) -> Path:
    return place.home / "leases"


def renew_lease(place: Place) -> None:
    # The folder is there only if a guard is.
    with contextlib.suppress(OSError):
        (leases(place) / processes.identity(os.getpid())).touch()


def hold(place: Place, seconds: float) -> None:
    """Count the machine as used until then, or until a job starts."""
    with contextlib.suppress(OSError):
        (file := leases(place) / "0").touch()
        os.utime(file, (time.time() + seconds,) * 2)


def end_hold(place: Place) -> None:
    (leases(place) / "0").unlink(missing_ok=True)


def last_served(place: Place) -> float:
    """When a client last worked here: now or later, if one does."""
    latest, now = 0.0, time.time()
    for file in leases(place).glob("*"):
        with contextlib.suppress(OSError):
            renewed = file.stat().st_mtime
            if processes.find(file.name):
                renewed = min(now, renewed + _LEASE_SECONDS)
            elif now - renewed > _LEASE_SECONDS:
                file.unlink()
            latest = max(latest, renewed)
    return latest


def has_client(place: Place) -> bool:
    return last_served(place) > time.time() - 1


def has_job(place: Place) -> bool:
    """Its last backup counts too."""
    folder = RunFolder.latest(place)
    return bool(folder and (folder.supervisor() or folder.current().state == "running"))


def has_login() -> bool:
    """A shell, a command or a tunnel. Our own calls go by their leases."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            # sshd writes its title over its arguments, and may leave a rest of them after it.
            title = Path(f"/proc/{process.pid}/cmdline").read_bytes().partition(b"\0")[0]
            if _LOGIN.fullmatch(title.strip()):
                ours = [_serves(child) for child in process.children()]
                if time.time() - process.create_time() > _LOGIN_AGE and not (ours and all(ours)):
                    return True
    return False


def others_work(place: Place) -> bool:
    """Whether another project on this host has a job or a client."""
    for process in psutil.process_iter(["cmdline", "environ"]):
        words, variables = process.info["cmdline"] or [], process.info["environ"] or {}
        if processes.MARK in variables and variables.get("VIRTUAL_ENV") != str(place.env):
            return True
        if _is_agent(words) and str(place.home) not in words and "guard" not in words:
            return True
    return False


def _serves(process: psutil.Process) -> bool:
    return _is_agent(words := process.cmdline()) and "serve" in words


def _is_agent(words: list[str]) -> bool:
    return bool(words) and "/cloudtrain/agent/" in words[0]
