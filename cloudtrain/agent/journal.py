"""The runs on this machine: each has a folder with its record and its log."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cloudtrain import checkpoints, encoding, outputs, runs
from cloudtrain.agent import processes
from cloudtrain.agent.place import Place
from cloudtrain.agent.progress import logged_step
from cloudtrain.runs import Run


class RunFolder:
    def __init__(self, place: Place, run_id: str) -> None:
        self.place = place
        self.id = run_id
        self.folder = place.home / "runs" / run_id
        self.log = self.folder / "log"
        self.stop_request = self.folder / "stop"
        self._record = self.folder / "run.json"
        self._supervisor = self.folder / "supervisor"

    @classmethod
    def latest(cls, place: Place) -> "RunFolder | None":
        pointer = place.home / "latest-run"
        return cls(place, os.readlink(pointer)) if pointer.is_symlink() else None

    def begin(self, run: Run, supervisor: int) -> None:
        self._supervisor.write_text(processes.identity(supervisor))
        self.save(run)
        draft = self.folder / "pointer"
        draft.symlink_to(self.id)
        draft.replace(self.place.home / "latest-run")

    def save(self, run: Run) -> None:
        encoding.save_json(self._record, run)

    def stored(self) -> Run:
        return encoding.load_json(self._record, Run, runs.VERSION)

    def supervisor(self) -> int | None:
        known = self._supervisor.read_text()
        pid = int(known.split()[0]) if known else 0
        return pid if known and processes.identity(pid) == known else None

    def current(self) -> Run:
        """The record, corrected if nobody lived to finish it."""
        supervised = self.supervisor()
        run = self.stored()
        if run.state != "running" or supervised or processes.of_run(self.id, None):
            return run
        state: runs.RunState = "stopped" if self.stop_request.exists() else "interrupted"
        return self.finish(replace(run, state=state, ended=self.log.stat().st_mtime))

    def with_steps(self, run: Run) -> Run:
        newest = checkpoints.newest(self.place.survey())
        saved = newest.step if newest else None
        known = [step for step in (saved, logged_step(self.log)) if step is not None]
        return replace(run, step=max(known, default=None), saved_step=saved)

    def finish(self, run: Run) -> Run:
        run = replace(self.with_steps(run), ended=run.ended or time.time())
        with contextlib.suppress(OSError):
            self.publish(run)
        # A full disk must not hide how the run ended from the one who asks.
        with contextlib.suppress(OSError):
            self.save(run)
        return run

    def publish(self, run: Run) -> None:
        """Show the record and the log under outputs, from where they are fetched and backed up.

        The originals stay out of reach of a job that empties its outputs.
        """
        folder = self.place.output_dir / outputs.LOGS
        encoding.save_json(folder / f"{self.id}.json", run)
        shown = folder / f"{self.id}.log"
        try:
            os.link(self.log, shown)
        except OSError:
            if not shown.exists() or shown.stat().st_size != self.log.stat().st_size:
                shutil.copyfile(self.log, shown)

    def note(self, text: str) -> None:
        with contextlib.suppress(OSError), self.log.open("a") as log:
            print(f"[cloudtrain] {text}", file=log)


@contextlib.contextmanager
def exclusive(lock: Path) -> Iterator[None]:
    import fcntl

    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
