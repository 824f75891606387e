"""Remembers what a check found, so that unchanged files are not read again."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cloudtrain.basics.files import write_atomically

# Raise it whenever a check would judge the same bytes differently.
VERSION = 4


class Verdict(NamedTuple):
    step: int | None = None
    problem: str | None = None
    is_checkpoint: bool = True
    verified: bool = True


class Record(NamedTuple):
    verdict: Verdict | None
    """None when it must be reached again: a further write might not have shown."""
    first_seen: int
    """When a survey first saw the files as they are, in nanoseconds."""


def load(path: Path) -> dict[str, Record]:
    with suppress(OSError, ValueError, TypeError):
        header, _, body = path.read_bytes().partition(b"\n")
        if header == _header(body):
            return {
                key: Record(verdict and Verdict(*verdict), first_seen)
                for key, (verdict, first_seen) in json.loads(body).items()
            }
    return {}


def save(path: Path, records: dict[str, Record]) -> None:
    """Of several writers the last wins, which at worst costs the others a second check."""
    body = json.dumps(records).encode()
    with suppress(OSError):  # a full disk must not hide the checkpoints
        write_atomically(path, _header(body) + b"\n" + body)


def _header(body: bytes) -> bytes:
    return f"cloudtrain verdicts {VERSION} {zlib.crc32(body):08x}".encode()
