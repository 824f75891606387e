"""Puts each checkpoint under outputs through its format's check."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cloudtrain.checkpoints import naming, paddle, ranks, verdicts
from cloudtrain.checkpoints.candidates import Candidate, candidates
from cloudtrain.checkpoints.checkpoint import Checkpoint
from cloudtrain.checkpoints.formats import FORMATS
from cloudtrain.checkpoints.interface import (
    BrokenError,
    Check,
    NotACheckpointError,
    UnverifiedError,
)
from cloudtrain.checkpoints.order import arrange
from cloudtrain.checkpoints.pattern import Pattern
from cloudtrain.checkpoints.unknown import Unknown
from cloudtrain.checkpoints.verdicts import Record, Verdict
from cloudtrain.errors import CloudtrainError

SECOND = 10**9
QUIET = 2 * SECOND  # how long an unverified checkpoint must stay unchanged under a running job


class Stamp(NamedTuple):
    size: int
    mtime: int
    ctime: int
    inode: int

    def is_settled(self, now: int) -> bool:
        """Whether another write would show. Within one tick of the disk's clock it would not."""
        tick = 2 * SECOND if self.ctime % SECOND == 0 else SECOND // 50
        return all(abs(now - moment) > tick for moment in (self.mtime, self.ctime))


def survey(
    outputs: Path,
    *,
    skip: Collection[str] = (),
    cache: Path | None = None,
    pattern: str | None = None,
    writing: bool = False,
) -> list[Checkpoint]:
    """Every checkpoint under `outputs`, newest first.

    `skip` names top-level folders to leave out. `cache` is a file that keeps the verdicts.
    `pattern` is a glob for the files or folders to resume from; all else is then a result.
    `writing` says that a job is running, so that what can't be verified may be half written.
    """
    known = verdicts.load(cache) if cache else {}
    kept: dict[str, Record] = {}
    found = []
    for candidate in candidates(outputs, skip, Pattern(pattern) if pattern else None):
        verdict, stamps, unchanged_for = _examine(outputs, candidate, known, kept)
        kind, path, files, matched = candidate
        if files and not stamps:  # deleted meanwhile
            continue
        if not verdict.is_checkpoint:
            if not matched:
                continue
            kind = Unknown()
            verdict, stamps, unchanged_for = _examine(
                outputs, candidate._replace(kind=kind), known, kept
            )
        step, problem, _, verified = verdict
        verified = verified and not isinstance(kind, Unknown)
        if writing and not verified and unchanged_for < QUIET:
            problem = "still being written"
        size = sum(stamp.size for stamp in stamps.values())
        resumable = matched or not pattern
        found.append(
            Checkpoint(path, kind.name, tuple(stamps), step, problem, resumable, size, verified)
        )
    if cache and kept != known:
        verdicts.save(cache, kept)
    return arrange(ranks.require_all(paddle.require_parts(found)))


def point_to(outputs: Path, checkpoint: Checkpoint) -> None:
    """Make a trainer that looks for the newest checkpoint by itself find this one."""
    path = outputs / checkpoint.path
    try:
        if kind := next((kind for kind in FORMATS if kind.name == checkpoint.format), None):
            kind.point_to(path)
        else:
            _remove_hollow_folders(path)
    except OSError as error:
        raise CloudtrainError(
            f"Could not mark {checkpoint.path} as the checkpoint to resume from: {error}. "
            f"Check that {outputs} is writable and its disk has room."
        ) from error


def _remove_hollow_folders(chosen: Path) -> None:
    """Trainers take the folder with the highest number, even if it holds no file."""
    series = naming.parse(chosen.name).series
    for other in chosen.parent.iterdir():
        if naming.parse(other.name).series == series and not other.is_symlink():
            tree = list(os.walk(other, topdown=False))
            if not any(files for _, _, files in tree):
                for folder, _, _ in tree:
                    with suppress(OSError):
                        os.rmdir(folder)


def _examine(
    outputs: Path, candidate: Candidate, known: dict[str, Record], kept: dict[str, Record]
) -> tuple[Verdict, dict[str, Stamp], int]:
    """The verdict, the files that exist, and for how long they have been seen unchanged."""
    kind, path, files, _ = candidate
    now, before = time.time_ns(), _stamps(outputs, files)
    key = repr((kind.name, path, [(file, *stamp) for file, stamp in before.items()]))
    verdict, first_seen = known.get(key, Record(None, now))
    first_seen = min(first_seen, now)  # the clock may have been set back
    lasting = all(stamp.is_settled(now) for stamp in before.values())
    try:
        verdict = verdict or _check(kind, outputs / path, [outputs / file for file in before])
    except OSError as error:
        verdict, lasting = Verdict(problem=f"it can't be read: {error.strerror}"), False
    after = _stamps(outputs, files)
    if after != before or len(after) < len(files):
        return verdict._replace(step=None, problem="it changed while it was checked"), after, 0
    kept[key] = Record(verdict if lasting else None, first_seen)
    return verdict, after, now - first_seen


def _check(kind: Check, path: Path, files: Sequence[Path]) -> Verdict:
    try:
        return Verdict(step=kind.verify(path, files))
    except BrokenError as error:
        return Verdict(problem=str(error))
    except UnverifiedError as error:
        return Verdict(step=error.step, verified=False)
    except NotACheckpointError:
        return Verdict(is_checkpoint=False)


def _stamps(outputs: Path, files: Sequence[str]) -> dict[str, Stamp]:
    stamps = {}
    for file in files:
        with suppress(OSError):
            stat = (outputs / file).stat()
            stamps[file] = Stamp(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
    return stamps
