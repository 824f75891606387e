"""Starting what must run without a client: the guard, its watchdog, and a replacement's job."""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

from cloudtrain.agent import activity, environment, meter, processes
from cloudtrain.agent.journal import exclusive
from cloudtrain.agent.place import Place
from cloudtrain.agent.rental import Rental
from cloudtrain.basics.files import write_atomically

# The client needs a moment after a boot, however short the idle limit is.
_BOOT_HOLD = 120


def launcher(place: Place) -> Path:
    """What a rented machine runs at each boot."""
    return place.root / "boot"


def at_boot(place: Place) -> None:
    activity.leases(place).mkdir(exist_ok=True)
    activity.renew_lease(place)
    # Before the guard starts: told to halt, it ends the hold, and must not find a later one.
    activity.hold(place, _BOOT_HOLD)
    arm(place, booting=True)
    if activity.has_job(place):
        activity.end_hold(place)


def arm(place: Place, *, booting: bool = False) -> None:
    rental, command = Rental.of(place), place.command("guard")
    activity.leases(place).mkdir(exist_ok=True)
    with exclusive(place.home / "arm.lock"):
        if rental:
            write_atomically(
                launcher(place), f"exec {shlex.join(place.command('boot'))}\n".encode()
            )
        terms = meter.read_terms(place)
        # One that lives only as long as a job may be just ending.
        if _runs(place, "guard") != command or (terms and terms.job_only):
            _end(place, "guard")
            first = meter.Meter(place, rental)
            first.tick()
            _start(place, "guard", command)
        if not rental:
            # Not left to the guard, which the watchdog must not depend on.
            if account := meter.read_account(place):
                write_atomically(meter.backstop_file(place), account.backstop(time.time()).encode())
            _arm_watchdog(place, terms.stop_command if terms else None)
        elif rental.spot:
            from cloudtrain.agent.replacement import take_over

            take_over(place, rental, booting=booting)


def disarm(place: Place) -> None:
    for name in ("guard", "watchdog"):
        _end(place, name)


def is_armed(place: Place) -> bool:
    return _runs(place, "guard") is not None


def _arm_watchdog(place: Place, stop_command: str | None) -> None:
    """A rented machine has had its own since it booted."""
    limits = f"cat {shlex.quote(str(meter.backstop_file(place)))} || exit 3"
    script = str(Path(__file__).with_name("watchdog.sh"))
    command = ["bash", "--norc", script, str(place.home), limits, stop_command or ""]
    if _runs(place, "watchdog") != command:
        _end(place, "watchdog")
        if stop_command:
            _start(place, "watchdog", command)


def _start(place: Place, name: str, command: list[str]) -> None:
    with (place.home / f"{name}.log").open("wb") as log:
        process = subprocess.Popen(
            command,
            env=environment.of_login(place),
            cwd=os.path.expanduser("~"),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    write_atomically(place.home / f"{name}.process", processes.identity(process.pid).encode())


def _pid(place: Place, name: str) -> int | None:
    file = place.home / f"{name}.process"
    return processes.find(file.read_text()) if file.exists() else None


def _runs(place: Place, name: str) -> list[str] | None:
    with contextlib.suppress(OSError):
        if pid := _pid(place, name):
            return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
    return None


def _end(place: Place, name: str) -> None:
    with contextlib.suppress(ProcessLookupError):
        if pid := _pid(place, name):
            os.killpg(pid, signal.SIGKILL)
