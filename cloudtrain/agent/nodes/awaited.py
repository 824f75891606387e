"""Which checkpoints may still lack another node's part.

Few formats list their parts. So one that has parts counts only once every node has been seen,
after it was written, with nothing left to hand over.
"""

import contextlib
import math
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from cloudtrain.basics import encoding
from cloudtrain.checkpoints import Checkpoint
from cloudtrain.checkpoints.ranks import RANK

_VERSION = 1


@dataclass
class Awaited:
    since: float
    pending: list[str] = field(default_factory=list)  # what the others are still to hand over
    in_parts: bool = False  # the other nodes have been seen to write parts, whatever the names
    until: float | None = None  # the run's end, if a node was lost by then
    version: int = _VERSION

    def save(self, home: Path) -> None:
        with contextlib.suppress(OSError):
            encoding.save_json(_file(home), self)


def judged(home: Path, output_dir: Path, found: list[Checkpoint]) -> list[Checkpoint]:
    if not (awaited := encoding.load_json_if_there(_file(home), Awaited, _VERSION)):
        return found

    def is_open(checkpoint: Checkpoint) -> bool:
        if not (awaited.in_parts or any(map(RANK.search, checkpoint.files))):
            return False
        try:
            stats = [(output_dir / file).stat() for file in checkpoint.files]
        except FileNotFoundError:
            return True
        if any(each.st_ctime > (awaited.until or math.inf) for each in stats):
            return False
        # A new link changes the one time, and an upload sets the other.
        recent = any(min(each.st_mtime, each.st_ctime) > awaited.since for each in stats)
        return recent or any(_belongs(path, checkpoint) for path in awaited.pending)

    # Parts that are files of their own wait for each other.
    saves = {each.step or each.path for each in found if is_open(each)}
    problem = "another node's part may be missing"
    return [
        replace(each, problem=each.problem or problem)
        if (each.step or each.path) in saves
        else each
        for each in found
    ]


def _belongs(path: str, checkpoint: Checkpoint) -> bool:
    """Also under a temporary name, such as `step-2.tmp/rank1.pt`."""
    own, name = RANK.sub("", path), RANK.sub("", checkpoint.path)
    return name == "." or (own.startswith(name) and not own[len(name) :][:1].isalnum())


def close(home: Path) -> None:
    """What comes later, by an upload, is not that run's."""
    awaited = encoding.load_json_if_there(_file(home), Awaited, _VERSION)
    if awaited and not awaited.until:
        replace(awaited, until=time.time()).save(home)


def clear(home: Path) -> None:
    _file(home).unlink(missing_ok=True)


def _file(home: Path) -> Path:
    return home / "awaited.json"
