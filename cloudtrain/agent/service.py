"""Everything that the client can ask of the agent."""

import contextlib
import time
from dataclasses import dataclass
from typing import TextIO

from cloudtrain import encoding, outputs
from cloudtrain.agent import activity, boot, environment, gather, launch, lock, meter, stop_command
from cloudtrain.agent.health import BackupHealth
from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.place import Place
from cloudtrain.agent.rental import Rental
from cloudtrain.checkpoints import Checkpoint
from cloudtrain.harvest import Harvest, Scope
from cloudtrain.lineage import Lineage
from cloudtrain.logs import Part
from cloudtrain.results import Progress
from cloudtrain.runs import Run
from cloudtrain.spending.limits import Account, Terms
from cloudtrain.transfer.manifest import Contents, Manifest, Piece, contents, fingerprint

_LOG_WAIT = 5
# Asking how things stand keeps no machine from stopping.
_ONLOOKERS = ("latest_run", "situation", "log", "next_log", "standing", "backup_health", "progress")


@dataclass
class Situation:
    run: Run | None
    checkpoints: list[Checkpoint]
    has_environment: bool
    lineage: Lineage


class Service:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._tree = place.tree()
        self._before_setup: Manifest = {}
        self._lock: TextIO | None = None

    def called(self, name: str) -> None:
        if name not in _ONLOOKERS:
            activity.renew_lease(self._place)

    # Runs

    def latest_run(self) -> Run | None:
        folder = RunFolder.latest(self._place)
        if folder is None:
            return None
        run = folder.current()
        return folder.with_steps(run) if run.state == "running" else run

    def lock(self, client: str) -> None:
        self._lock = self._lock or lock.take(self._place.home / "lock", client)

    def situation(self) -> Situation:
        place, run = self._place, self.latest_run()
        found = place.survey(writing=run is not None and run.state == "running")
        ready = (place.env / "bin" / "python").exists()
        return Situation(run, found, ready, Lineage.read(place.lineage_file))

    def start(self, job: launch.Job) -> tuple[Run, list[str]]:
        assert self._lock
        with self._lock:
            self._lock = None
            activity.end_hold(self._place)
            return launch.launch(self._place, job)

    def stop(self, grace: float) -> Run | None:
        folder = RunFolder.latest(self._place)
        return folder.stop(grace) if folder else None

    def log(self, run_id: str, offset: int, tail: int | None) -> tuple[Part, Run]:
        """A part of the log, and the run as it was before the reading."""
        folder = RunFolder(self._place, run_id)
        run = folder.current()
        return folder.log.read(offset if tail is None else folder.log.start_of_last(tail)), run

    def next_log(self, run_id: str, offset: int) -> tuple[Part, Run]:
        """As `log`, but waits a while for news."""
        began = time.monotonic()
        while True:
            part, run = self.log(run_id, offset, None)
            waited = time.monotonic() - began
            if part.data or run.state != "running" or waited > _LOG_WAIT:
                return part, run
            time.sleep(min(0.25, 0.01 + waited / 10))

    def progress(self) -> Progress | None:
        folder = RunFolder.latest(self._place)
        if (found := folder.progress() if folder else None) and (good := self.backup_health().good):
            found.backup_age = time.time() - good
        return found

    def backup_health(self) -> BackupHealth:
        return BackupHealth.of(self._place)

    # Limits

    def arm(self, terms: Terms, now: float, rental: Rental | None) -> None:
        if rental:
            encoding.save_json(Rental.file(self._place), rental)
        meter.adopt(self._place, terms, now)
        boot.disarm(self._place) if terms.are_idle else boot.arm(self._place)

    def hold(self, seconds: float) -> None:
        activity.hold(self._place, seconds)

    def standing(self) -> tuple[Account | None, float, bool]:
        """The account, the machine's time, and whether the guard runs."""
        return meter.read_account(self._place), time.time(), boot.is_armed(self._place)

    def stop_obstacle(self, command: str) -> str | None:
        return stop_command.obstacle(self._place, command)

    def disarm(self) -> None:
        boot.disarm(self._place)

    def others_work(self) -> bool:
        return activity.others_work(self._place)

    # Set-up

    def configure(self, project: dict[str, str], login: dict[str, str] | None) -> None:
        self._place.work.mkdir(parents=True, exist_ok=True)
        environment.remember(self._place, project, login)

    def configure_login(self, login: dict[str, str]) -> None:
        environment.remember(self._place, None, login)

    def before_setup(self) -> None:
        self._before_setup = gather.written_elsewhere(self._place, self._tree)

    def after_setup(self) -> None:
        """What the set-up wrote can be made again, so it need not come home."""
        after = gather.written_elsewhere(self._place, self._tree)
        new = {path: entry for path, entry in after.items() if path not in self._before_setup}
        gather.credit_to_setup(self._place, contents(new))

    # Files

    def uploaded(self) -> tuple[Manifest, Contents]:
        """The uploaded files as they are now, and as they arrived."""
        top = self._place.outputs + "/"
        synced = {p: c for p, c in self._tree.index.synced.items() if not p.startswith(top)}
        return self._tree.look_up(synced), synced

    def uploaded_fingerprint(self) -> bytes | None:
        present, synced = self.uploaded()
        return fingerprint(present) if contents(present) == synced else None

    def look_up(self, paths: list[str]) -> Manifest:
        return self._tree.look_up(paths)

    def harvest(self, scope: Scope) -> Harvest:
        folder = RunFolder.latest(self._place)
        running = folder is not None and folder.current().state == "running"
        if folder:
            # A full disk must not keep the results from leaving it.
            with contextlib.suppress(OSError):
                folder.publish(folder.stored())
        return gather.gather(self._place, self._tree, scope, writing=running)

    def join_lineage(self, lineage: Lineage, clear: bool) -> bool:
        """Returns whether any outputs were set aside."""
        moved = clear and outputs.clear(self._place.output_dir, lineage.ids[-1])
        lineage.write(self._place.lineage_file)
        return moved

    def set_aside(self, path: str) -> None:
        folder = self._place.output_dir
        if (folder / path).exists():
            outputs.set_aside(folder, outputs.new_id(), [path], folder)

    def write_files(self, texts: dict[str, str]) -> None:
        launch.write_files(self._place, texts)

    def read(self, batch: list[Piece]) -> list[bytes]:
        return self._tree.read(batch)

    def prepare(self, files: Manifest) -> list[bool]:
        return self._tree.prepare(files)

    def write(self, batch: list[Piece], blocks: list[bytes]) -> list[str]:
        return self._tree.write(batch, blocks)

    def commit(self, skip: list[str], replaceable: Contents, delete: list[str]) -> list[str]:
        return self._tree.commit(skip, replaceable, delete)
