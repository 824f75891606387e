"""Copying a run's results to the bucket while it runs, and when it ends."""

import contextlib
import time
from collections.abc import Callable
from functools import cached_property

from cloudtrain import checkpoints
from cloudtrain.agent import bequest, meter
from cloudtrain.agent.gather import gather
from cloudtrain.agent.health import BackupHealth
from cloudtrain.agent.journal import RunFolder, exclusive
from cloudtrain.agent.launch import Job
from cloudtrain.agent.place import Place
from cloudtrain.agent.rental import Rental
from cloudtrain.basics import encoding
from cloudtrain.errors import CloudtrainError
from cloudtrain.records.runs import Run
from cloudtrain.spending import books
from cloudtrain.transfer.bucket import Bucket, Snapshot
from cloudtrain.transfer.engine import send
from cloudtrain.transfer.harvest import EVERYTHING, Harvest
from cloudtrain.transfer.manifest import Manifest
from cloudtrain.transfer.tree import Tree

_EVERY = 180
_RETRY_AFTER = (2, 10, 30, 60, 120)


class Backup:
    def __init__(
        self, place: Place, rental: Rental, note: Callable[[str], None], job: Job | None = None
    ) -> None:
        """With `job`, the first backup makes sure that a replacement can resume it."""
        self._place = place
        self._rental = rental
        self._note = note
        self._to_leave = job if rental.spot else None
        self._due = 0.0
        self._saved: object = None
        self._complaint = ""

    def keep_up(self, run: Run, found: list[checkpoints.Checkpoint]) -> None:
        """Back up each newly complete checkpoint at once, and the rest every few minutes."""
        newest = checkpoints.newest(found)
        if newest != self._saved or time.monotonic() >= self._due:
            done = self._attempt(RunFolder(self._place, run.id).with_steps(run))
            self._saved, self._due = newest, time.monotonic() + (_EVERY if done else 20)

    def finish(self, run: Run | None) -> bool:
        """Whether the bucket now holds everything."""
        if self._rental.spot and run and run.state in ("failed", "stopped"):
            # First, so that it is not started again if this machine is lost during the backup.
            with contextlib.suppress(Exception):
                if (job := self._rental.books.read(books.JOB, Job)) and job.id == run.id:
                    self._rental.books.remove(books.JOB)
        for pause in _RETRY_AFTER:
            if self._attempt(run):
                return True
            time.sleep(pause)
        return False

    def _attempt(self, run: Run | None) -> bool:
        health, place = BackupHealth.of(self._place), self._place
        try:
            # The run before this one may still be writing its last backup.
            with exclusive(place.home / "backup.lock"):
                done = self._copy(run)
            health = BackupHealth(time.time(), run.id if run else None)
        except Exception as error:  # whatever goes wrong here, the job must go on
            done, health.problem = False, str(error)
            if health.problem != self._complaint:
                self._note(f"A backup failed and will be retried: {error}")
        self._complaint = health.problem or ""
        with contextlib.suppress(OSError):
            encoding.save_json(health.file(place), health)
        return done

    @cached_property
    def _bucket(self) -> Bucket:
        """Kept, so that what a failed attempt has sent is not sent again."""
        return Bucket(self._rental.cloud.s3, self._rental.name)

    def _copy(self, run: Run | None) -> bool:
        place, rental, latest = self._place, self._rental, RunFolder.latest(self._place)
        if latest and (not run or latest.id != run.id):
            return True
        if rental.spot and not place.restored_mark.exists():
            return True  # the bucket has more than this disk
        bucket, running = self._bucket, bool(run and run.state == "running")
        bucket.refresh()
        if latest and running:
            with contextlib.suppress(OSError):
                latest.publish(latest.stored())
        # An index of its own: the client's uploads write the other one.
        tree = place.tree("backup-index")
        project = self._project(tree)
        harvest = gather(place, tree, EVERYTHING, writing=running)
        changed = send(project | harvest.files, tree, bucket, origins=harvest.origins)
        if (changed or harvest.busy) and not running:
            return False
        harvest = harvest.without(harvest.with_companions(changed))
        project = {path: entry for path, entry in project.items() if path not in changed}
        if bucket.latest:
            _keep_last_good(harvest, run, bucket.latest, {*changed, *harvest.busy})
        if not (account := meter.read_account(place)):
            raise CloudtrainError("This machine has not claimed the bucket. Run `cloudtrain up`.")
        epoch = max(stint.epoch for stint in account.stints)
        bucket.commit(Snapshot(run, harvest, project), epoch, rental.books.last_epoch)
        if self._to_leave and run and run.state in ("running", "interrupted"):
            bequest.leave(place, rental, self._to_leave)
            self._to_leave = None
        return not changed

    def _project(self, tree: Tree) -> Manifest:
        """The uploaded files, which a replacement needs. Those that the job changed are strays."""
        if not self._rental.spot:
            return {}
        top, synced = self._place.outputs + "/", self._place.tree().index.synced
        files = tree.look_up(path for path in synced if not path.startswith(top))
        return {path: entry for path, entry in files.items() if entry.content == synced[path]}


def _keep_last_good(harvest: Harvest, run: Run | None, before: Snapshot, busy: set[str]) -> None:
    """What is being rewritten, or was cut short, must not displace its good copy."""
    if before.harvest.lineage != harvest.lineage:
        return
    old = before.harvest.files
    kept = [path for path in before.harvest.with_companions(busy) if path in old]
    harvest.files |= {path: old[path] for path in kept}
    good = before.harvest.newest
    damaged = not set(good).isdisjoint(harvest.broken)
    same_run = run and before.run and before.run.id == run.id
    if damaged or (not harvest.newest and same_run):
        harvest.files |= {path: old[path] for path in good}
        harvest.checkpoints += [c for c in before.harvest.checkpoints if list(c.files) == good]
        harvest.newest = good
