"""The output folder: new files are finished in a draft before any old one is touched."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from cloudtrain.basics.words import names_text
from cloudtrain.dataset.records import is_ours
from cloudtrain.errors import UsageError

LABEL_MAP = "label_map.pbtxt"

_DRAFT = ".cloudtrain-draft-"
_SHARD = re.compile(r"(train|val)-\d{5}-of-\d{5}\.tfrecord", re.IGNORECASE)


def shard_name(side: str, index: int, count: int) -> str:
    return f"{side}-{index:05}-of-{count:05}.tfrecord"


def earlier_shards(out: Path) -> list[Path]:
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file. Name a folder with --out.")
    shards = sorted(file for file in out.glob("*") if _SHARD.fullmatch(file.name))
    if foreign := [file.name for file in shards if not is_ours(file)]:
        raise UsageError(
            f"{out} has records that cloudtrain did not write: {names_text(foreign)}. "
            "Move them away, or name another folder with --out."
        )
    return shards


@contextlib.contextmanager
def drafting(out: Path) -> Iterator[Path]:
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    for abandoned in out.glob(f"{_DRAFT}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    draft = Path(tempfile.mkdtemp(dir=out, prefix=_DRAFT))
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new and not any(out.iterdir()):
            out.rmdir()


def write(file: Path, parts: Iterable[bytes]) -> None:
    with file.open("wb") as stream:
        stream.writelines(parts)
        stream.flush()
        os.fsync(stream.fileno())


def publish(draft: Path, out: Path, names: list[str]) -> None:
    """Swap the shards, or on any failure put the old ones back."""
    old = draft / "old"
    old.mkdir()
    # All old shards go first: cut off here, a set is seen to be incomplete, and is never mixed.
    moves = [(shard, old / shard.name) for shard in earlier_shards(out)]
    moves += [(draft / name, out / name) for name in names]
    done = []
    try:
        for source, target in moves:
            os.replace(source, target)
            done.append((source, target))
        if (draft / LABEL_MAP).exists():
            os.replace(draft / LABEL_MAP, out / LABEL_MAP)
    except BaseException:
        for source, target in reversed(done):
            os.replace(target, source)
        raise
