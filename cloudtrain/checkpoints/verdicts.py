"""Remembers what a check found, so that unchanged files are not read again."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cloudtrain.files import write_atomically

# Raise it whenever a check would judge the same bytes differently.
VERSION = 1


class Verdict(NamedTuple):
    step: int | None = None
    problem: str | None = None
    is_checkpoint: bool = True


def load(path: Path) -> dict[str, Verdict]:
    with suppress(OSError, ValueError, TypeError):
        header, _, body = path.read_bytes().partition(b"\n")
        if header == _header(body):
            return {key: Verdict(*values) for key, values in json.loads(body).items()}
    return {}


def save(path: Path, verdicts: dict[str, Verdict]) -> None:
    """Of several writers the last wins, which at worst costs the others a second check."""
    body = json.dumps(verdicts).encode()
    with suppress(OSError):  # a full disk must not hide the checkpoints
        write_atomically(path, _header(body) + b"\n" + body)


def _header(body: bytes) -> bytes:
    return f"cloudtrain verdicts {VERSION} {zlib.crc32(body):08x}".encode()
