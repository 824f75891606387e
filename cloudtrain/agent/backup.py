"""Copying a run's results to the bucket while it runs, and when it ends."""

import time
from collections.abc import Callable

from cloudtrain import checkpoints
from cloudtrain.agent.gather import gather
from cloudtrain.agent.journal import RunFolder, exclusive
from cloudtrain.harvest import EVERYTHING, Harvest
from cloudtrain.runs import Run
from cloudtrain.transfer.bucket import Bucket, Snapshot
from cloudtrain.transfer.engine import send

_EVERY = 180
_RETRY_AFTER = (2, 10, 30, 60, 120)


class Backup:
    def __init__(
        self, folder: RunFolder, note: Callable[[str], None], bucket: str, region: str
    ) -> None:
        self._note = note
        self._folder = folder
        self._bucket = bucket
        self._region = region
        self._due = 0.0
        self._saved: object = None
        self._complaint = ""

    def keep_up(self, run: Run, found: list[checkpoints.Checkpoint]) -> None:
        """Back up each newly complete checkpoint at once, and the rest every few minutes."""
        newest = checkpoints.newest(found)
        if newest != self._saved or time.monotonic() >= self._due:
            done = self._attempt(self._folder.with_steps(run))
            self._saved, self._due = newest, time.monotonic() + (_EVERY if done else 20)

    def finish(self, run: Run) -> None:
        for pause in _RETRY_AFTER:
            if self._attempt(run):
                return
            time.sleep(pause)

    def _attempt(self, run: Run) -> bool:
        try:
            # The run before this one may still be writing its last backup.
            with exclusive(self._folder.place.home / "backup.lock"):
                return self._copy(run)
        except Exception as error:  # whatever goes wrong here, the job must go on
            if (complaint := f"A backup failed and will be retried: {error}") != self._complaint:
                self._note(complaint)
                self._complaint = complaint
            return False

    def _copy(self, run: Run) -> bool:
        import boto3

        place = self._folder.place
        latest = RunFolder.latest(place)
        if latest and latest.id != run.id:
            return True
        bucket = Bucket(boto3.client("s3", region_name=self._region), self._bucket)
        if run.state == "running":
            self._folder.publish(self._folder.stored())
        # An index of its own: the client's uploads write the other one.
        tree = place.tree("backup-index")
        harvest = gather(place, tree, EVERYTHING, writing=run.state == "running")
        changed = send(harvest.files, tree, bucket, origins=harvest.origins)
        if (changed or harvest.busy) and run.state != "running":
            return False
        harvest = harvest.without(harvest.with_companions(changed))
        if bucket.latest:
            _keep_last_good(harvest, run, bucket.latest, {*changed, *harvest.busy})
        bucket.commit(run, harvest)
        return not changed


def _keep_last_good(harvest: Harvest, run: Run, before: Snapshot, busy: set[str]) -> None:
    """What is being rewritten, or was cut short, must not displace its good copy."""
    if before.harvest.lineage != harvest.lineage:
        return
    old = before.harvest.files
    harvest.files |= {
        path: old[path] for path in before.harvest.with_companions(busy) if path in old
    }
    good = before.harvest.newest
    damaged = not set(good).isdisjoint(harvest.broken)
    if damaged or (not harvest.newest and before.run.id == run.id):
        harvest.files |= {path: old[path] for path in good}
        harvest.checkpoints += [c for c in before.harvest.checkpoints if list(c.files) == good]
        harvest.newest = good
