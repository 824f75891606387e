"""The process that enforces the limits, and answers a spot machine's notice."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable

from cloudtrain.agent import activity, stop_command
from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.meter import Meter, backstop_file
from cloudtrain.agent.place import Place
from cloudtrain.agent.rental import Rental
from cloudtrain.records.runs import STOP_SECONDS
from cloudtrain.spending import limits
from cloudtrain.spending.limits import Outcome

MOST_FAILED_BOOTS = 3
_ASK_EVERY = 5
# For an attached client to see the job's end, and begin its fetch.
_CLIENT_SECONDS = 5


class Guard:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._rental = Rental.of(place)
        self._spot = bool(self._rental and self._rental.spot)
        self._meter = Meter(place, self._rental)
        self._used = time.time()
        self._asked = 0.0
        self._notice = False
        self._saved = False

    def run(self) -> None:
        place, meter = self._place, self._meter
        while activity.leases(place).exists():
            self._tick()
            if meter.account.terms.job_only and not self._works():
                break
            # An extension may have reached only the bucket.
            if self._reason() and (reason := self._reason(ask=True)) and self._end(reason):
                break
            time.sleep(1)
        else:
            return
        meter.stint.boot = ""
        meter.tick()
        backstop_file(place).unlink(missing_ok=True)

    def _tick(self, *, ask: bool = False) -> None:
        if ask := ask or time.monotonic() - self._asked >= _ASK_EVERY:
            self._asked = time.monotonic()
            self._notice |= bool(self._rental and self._spot and self._rental.has_notice())
        self._meter.hear_terms(from_bucket=ask)
        self._meter.tick()
        # In place, which works on a full disk too.
        with contextlib.suppress(OSError):
            beat = os.open(self._place.home / "guard.beat", os.O_WRONLY | os.O_CREAT, 0o644)
            with open(beat, "w") as file:
                file.write(f"{os.getpid():9} {int(time.time())}\n")

    def _works(self) -> bool:
        return activity.has_job(self._place) or activity.has_client(self._place)

    def _reason(self, *, ask: bool = False) -> Outcome | None:
        if ask:
            self._tick(ask=True)
        place, account, now = self._place, self._meter.account, time.time()
        terms = account.terms
        if not terms.stop_command:
            return account.reached(now) if activity.has_job(place) else None
        if terms.halt:
            return "halt"
        if reached := account.reached(now) or self._meter.stint.outcome:
            return reached
        if place.failed_boot_mark.exists():
            self._meter.stint.cause = place.failed_boot_mark.read_text(errors="replace")
            return "failed boot"
        if self._notice:
            return "notice"
        if not terms.idle:
            return None
        busy = activity.has_job(place) or activity.has_login()
        self._used = max(self._used, now if busy else min(now, activity.last_served(place)))
        return "idle" if now - self._used >= terms.idle else None

    def _end(self, reason: Outcome) -> bool:
        """Whether the machine is on its way out."""
        meter, terms = self._meter, self._meter.account.terms
        stint, again = meter.stint, meter.stint.outcome is not None
        stint.outcome = None if reason == "idle" and not again else reason
        if not (self._wind_down(reason) and terms.stop_command):
            return False
        if reason == "idle" and not again and not self._reason():
            return False
        if self._spot and reason in ("idle", "halt") and not (self._saved or again):
            # Its disk would go with it, and hold the only copy. Time and budget still end it.
            stint.outcome, self._used = None, time.time()
            return False
        if not self._rental and activity.others_work(self._place):
            return False
        stint.outcome = reason
        stint.sealed = self._saved and not (activity.has_login() or self._works())
        meter.tick()
        command = "sudo -n shutdown -h now" if self._wants_successor() else terms.stop_command
        if stop_command.run(self._place, command) is None:
            return True
        stint.sealed = False
        self._wait(lambda: True, limits.HEARTBEAT)
        return False

    def _wind_down(self, reason: Outcome) -> bool:
        """Let the job save, back up, and let a fetch finish. False if the terms changed."""
        terms, left = self._meter.account.terms, self._meter.account.seconds_left(time.time())
        had_job = activity.has_job(self._place)
        # The rest of the grace is for the stop command.
        last = time.time() + min(left.values(), default=24 * 3600) + limits.GRACE - 30
        saving = threading.Thread(target=self._save, args=[reason], daemon=True)
        saving.start()
        self._wait(saving.is_alive, last - time.time())
        if terms.stop_command and reason in ("time", "budget"):
            self._wait(lambda: had_job, min(_CLIENT_SECONDS, last - time.time()))
            self._wait(lambda: activity.has_client(self._place), last - time.time())
        return self._meter.account.terms is terms

    def _save(self, reason: Outcome) -> None:
        place, self._saved = self._place, False
        activity.end_hold(place)
        folder = RunFolder.latest(place)
        if folder and reason != "notice":
            folder.stop(STOP_SECONDS, reason if reason in limits.LIMITS else None)
        elif folder and (supervisor := folder.supervisor()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(supervisor, signal.SIGTERM)
        while activity.has_job(place) and folder and folder.supervisor():
            time.sleep(0.1)
        if self._rental and self._rental.leads:
            from cloudtrain.agent.backup import Backup

            self._saved = Backup(place, self._rental, print).finish(
                folder.current() if folder else None
            )

    def _wants_successor(self) -> bool:
        account, folder = self._meter.account, RunFolder.latest(self._place)
        if account.outcome == "failed boot":
            recent = account.stints[-MOST_FAILED_BOOTS:]
            failed = [
                s for s in recent if (s.outcome, s.serial) == ("failed boot", recent[-1].serial)
            ]
            return len(failed) < MOST_FAILED_BOOTS
        unfinished = folder and folder.current().state in ("running", "interrupted")
        return account.outcome == "notice" and bool(unfinished)

    def _wait(self, going_on: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while going_on() and time.monotonic() < deadline:
            self._tick()
            time.sleep(0.2)
