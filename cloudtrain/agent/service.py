"""Everything that the client can ask of the agent."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from cloudtrain.agent import activity, boot, environment, gather, launch, lock, meter, stop_command
from cloudtrain.agent.health import BackupHealth
from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.nodes import meeting
from cloudtrain.agent.nodes.share import Share
from cloudtrain.agent.place import Place
from cloudtrain.agent.rental import Rental
from cloudtrain.basics import encoding
from cloudtrain.checkpoints import Checkpoint
from cloudtrain.records import outputs
from cloudtrain.records.lineage import Lineage
from cloudtrain.records.logs import Part
from cloudtrain.records.results import Progress
from cloudtrain.records.runs import Run
from cloudtrain.spending.limits import Account, Terms
from cloudtrain.transfer.harvest import Harvest, Scope
from cloudtrain.transfer.manifest import (
    Contents,
    Entry,
    Manifest,
    Piece,
    contents,
    fingerprints,
    group_of,
    pieces,
)

_LOG_WAIT = 5
_FEW_FILES = 200
_LIKE_NO_FILE = Entry(0, 0, False, b"?")
# Asking how things stand keeps no machine from stopping.
_ONLOOKERS = ("latest_run", "situation", "log", "next_log", "standing", "backup_health", "progress")

Fingerprint = tuple[list[bytes], tuple[Manifest, Contents] | None]


@dataclass
class Situation:
    run: Run | None
    checkpoints: list[Checkpoint]
    has_environment: bool
    lineage: Lineage
    files: Fingerprint | None = None  # if asked for with the lock

    @property
    def is_busy(self) -> bool:
        return self.run is not None and self.run.state == "running"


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

    def lock(self, client: str, with_files: bool) -> Situation:
        self._lock = self._lock or lock.take(self._place.home / "lock", client)
        found = self.situation()
        found.files = self.uploaded_fingerprint() if with_files and not found.is_busy else None
        return found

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

    # Several nodes

    def open_door(self) -> meeting.Door:
        return meeting.open_door()

    def knock(self, door: meeting.Door) -> meeting.Way | None:
        return meeting.knock(door)

    def free_ports(self, number: int) -> list[int]:
        return meeting.free_ports(number)

    def remains(self, rank: int, everything: bool) -> Harvest:
        return Share(self._place).remains(rank, everything)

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

    def uploaded(self, groups: set[int] | None = None) -> tuple[Manifest, Contents]:
        """The uploaded files as they are now, and as they arrived; all, or those of `groups`."""
        synced = {
            p: content for p, content in self._arrived() if not groups or group_of(p) in groups
        }
        return self._tree.look_up(synced), synced

    def uploaded_fingerprint(self) -> Fingerprint:
        """With `uploaded` too where that is short, to save a round trip."""

        def files() -> Iterator[tuple[str, Entry]]:
            for path, content in self._arrived():
                entry = self._tree.entry(path)
                yield path, entry if entry and entry.content == content else _LIKE_NO_FILE

        is_short = len(self._tree.index.synced) <= _FEW_FILES
        return fingerprints(files()), self.uploaded() if is_short else None

    def _arrived(self) -> Iterator[tuple[str, bytes]]:
        top = self._place.outputs + "/"
        return (pair for pair in self._tree.index.synced.items() if not pair[0].startswith(top))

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

    def put(
        self, files: Manifest, blocks: list[bytes], replaceable: Contents, delete: list[str]
    ) -> tuple[list[str], list[str]]:
        """A small transfer in one round trip. Returns what `write` and `commit` do."""
        self.prepare(files)
        changed = self.write(list(pieces(files)), blocks)
        return changed, [] if changed else self.commit([], replaceable, delete)
