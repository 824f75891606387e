"""The runs on this machine: each has a folder with its record and its log."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cloudtrain import checkpoints
from cloudtrain.agent import processes, safeguard, shelter
from cloudtrain.agent.nodes import awaited, spare
from cloudtrain.agent.place import Place
from cloudtrain.basics import encoding
from cloudtrain.errors import CloudtrainError
from cloudtrain.metrics import last_logged_step
from cloudtrain.records import notes, outputs, runs
from cloudtrain.records.logs import LogFiles
from cloudtrain.records.notes import Notes
from cloudtrain.records.results import Progress
from cloudtrain.records.runs import Run

_KILL_WAIT = 600
# The supervisor checks the last checkpoint, and may have to gather it from other nodes.
_RECORD_WAIT = 3 * 3600


class RunFolder:
    def __init__(self, place: Place, run_id: str) -> None:
        self.place = place
        self.id = run_id
        self.folder = place.home / "runs" / run_id
        self.log = LogFiles(self.folder, run_id)
        self._stop = self.folder / "stop"
        self._limit = self.folder / "limit"
        self._shown_notes = place.output_dir / outputs.LOGS / notes.file_name(run_id)
        self._record = self.folder / "run.json"
        self._supervisor = self.folder / "supervisor"

    @classmethod
    def latest(cls, place: Place) -> "RunFolder | None":
        pointer = place.home / "latest-run"
        return cls(place, os.readlink(pointer)) if pointer.is_symlink() else None

    def begin(self, run: Run, supervisor: int | None) -> None:
        self._supervisor.write_text(processes.identity(supervisor) if supervisor else "")
        self.save(run)
        draft = self.folder / "pointer"
        draft.symlink_to(self.id)
        draft.replace(self.place.home / "latest-run")

    def save(self, run: Run) -> None:
        try:
            encoding.save_json(self._record, run)
        except OSError:
            # The disk is full. The record's own block is there already, and the new one fits it.
            with self._record.open("r+") as record:
                record.write(encoding.to_json(run))
                record.truncate()

    def stored(self) -> Run:
        return encoding.load_json(self._record, Run, runs.VERSION)

    def supervisor(self) -> int | None:
        return processes.find(self._supervisor.read_text())

    def current(self) -> Run:
        """The record, corrected if nobody lived to finish it."""
        supervised = self.supervisor()
        run = self.stored()
        if run.state != "running" or supervised or processes.of_run(self.id, None):
            return run
        # One at a time, since finishing may move files.
        with exclusive(self.folder / "finish.lock"):
            if (run := self.stored()).state != "running":
                return run
            state: runs.RunState = "interrupted" if self.stop_grace is None else "stopped"
            last_sign = max(file.stat().st_mtime for file in self.folder.glob("*.log"))
            return self.finish(replace(run, state=state, ended=last_sign))

    def stop(self, grace: float, limit: str | None = None) -> Run:
        if self.current().state == "running":
            # Both are small enough to lie in their inodes, so a full disk can't refuse them.
            for link, text in ((self._limit, limit), (self._stop, str(grace))):
                link.unlink(missing_ok=True)
                if text:
                    link.symlink_to(text)
        began = time.monotonic()
        # Again and again, since the job may be only just starting.
        while (run := self.current()).state == "running":
            alive = processes.of_run(self.id, self.supervisor())
            if time.monotonic() - began > grace + (_KILL_WAIT if alive else _RECORD_WAIT):
                raise CloudtrainError("The job does not end. Look with `cloudtrain ssh`.")
            processes.end(self.id, self.supervisor(), grace)
            time.sleep(0.02)
        return run

    def stop_soon(self, grace: float, limit: str | None = None) -> None:
        """For the supervisor, which must go on to record the end."""

        def stop() -> None:
            with contextlib.suppress(CloudtrainError):
                self.stop(grace, limit)

        threading.Thread(target=stop, daemon=True).start()

    @property
    def stop_grace(self) -> float | None:
        """None unless someone has asked the job to stop."""
        return float(os.readlink(self._stop)) if self._stop.is_symlink() else None

    @property
    def limit(self) -> str | None:
        """The one that it is being stopped at."""
        return os.readlink(self._limit) if self._limit.is_symlink() else None

    def save_progress(self, progress: Progress) -> None:
        # Not synced: it is written often, and is of no use after a crash.
        (draft := self.folder / "progress.new").write_bytes(encoding.pack(progress))
        draft.replace(self.folder / "progress")

    def progress(self) -> Progress | None:
        with contextlib.suppress(OSError, ValueError):
            file = self.folder / "progress"
            found = encoding.convert(encoding.unpack(file.read_bytes()), Progress)
            if found.checkpoint_age is not None:
                found.checkpoint_age = max(
                    0, found.checkpoint_age + time.time() - file.stat().st_mtime
                )
            return found
        return None

    def save_notes(self, written: Notes) -> None:
        encoding.save_json(self.folder / "notes.json", written)

    def notes(self) -> Notes | None:
        """Also those that an earlier spot machine has published."""
        for file in (self.folder / "notes.json", self._shown_notes):
            if file.exists():
                return encoding.load_json(file, Notes, notes.VERSION)
        return None

    def with_steps(self, run: Run) -> Run:
        newest = checkpoints.newest(self.place.survey(writing=run.state == "running"))
        saved = newest.step if newest else None
        seen = self.progress() or Progress()
        steps = saved, last_logged_step(self.log), seen.step if seen.unit == "step" else None
        known = [step for step in steps if step is not None]
        return replace(run, step=max(known, default=None), saved_step=saved)

    def finish(self, run: Run) -> Run:
        awaited.close(self.place.home)
        # If this fails, the copy stays, and the next launch tries again.
        with contextlib.suppress(OSError):
            shelter.take_down(self.place)
            spare.settle(self.place, wanted=run.state != "succeeded")
            if safeguard.settle(self.place, run):
                with self.log.file(self.log.starts()[-1]).open("a") as log:
                    print(f"[cloudtrain] Put back {run.resumed_from}, which was lost.", file=log)
        run = replace(self.with_steps(run), ended=run.ended or time.time())
        run.limit = (self.limit or run.limit) if run.state == "stopped" else None
        with contextlib.suppress(OSError):
            self.publish(run)
        self.save(run)
        return run

    def publish(self, run: Run) -> None:
        """Show the record and the log under outputs, from where they are fetched and backed up.

        The originals stay out of reach of a job that empties its outputs.
        """
        folder = self.place.output_dir / outputs.LOGS
        encoding.save_json(folder / f"{self.id}.json", run)
        if written := self.notes():
            encoding.save_json(self._shown_notes, written)
        shown, starts = LogFiles(folder, self.id), self.log.starts()
        for start in set(shown.starts()) - set(starts):
            shown.file(start).unlink(missing_ok=True)
        for start in starts:
            with contextlib.suppress(FileNotFoundError):  # dropped just now
                _mirror(self.log.file(start), shown.file(start))


def _mirror(file: Path, copy: Path) -> None:
    try:
        os.link(file, copy)
    except OSError:
        if not copy.exists() or copy.stat().st_size != file.stat().st_size:
            shutil.copyfile(file, copy)


@contextlib.contextmanager
def exclusive(lock: Path) -> Iterator[None]:
    import fcntl

    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
