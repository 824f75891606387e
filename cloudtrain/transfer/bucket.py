"""An S3 bucket as the source or the sink of a transfer.

Pieces are stored in packs named by their content. A snapshot, written last and never changed,
says which packs make up which files.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cloudtrain import aws_errors, encoding
from cloudtrain.errors import CloudtrainError
from cloudtrain.harvest import Harvest
from cloudtrain.runs import Run
from cloudtrain.transfer.manifest import Manifest, Piece, hash_block, pieces

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_VERSION = 1


@dataclass
class Snapshot:
    number: int
    run: Run
    harvest: Harvest
    packs: dict[str, list[bytes]]  # each pack's piece hashes, in order
    version: int = _VERSION


class Bucket:
    def __init__(self, s3: "S3Client", name: str) -> None:
        self._s3 = s3
        self._name = name
        self._packs: dict[str, list[bytes]] = {}
        self._where: dict[bytes, str] = {}
        self.latest: Snapshot | None = None
        if key := max(list_keys(s3, name, "snapshots/"), default=None):
            with self._undamaged(key):
                stored = encoding.check_version(encoding.unpack(self._get(key)), _VERSION, name)
                self._adopt(encoding.convert(stored, Snapshot))

    def read(self, batch: list[Piece]) -> list[bytes]:
        blocks: dict[bytes, bytes] = {}
        wanted = {piece.hash for piece in batch}
        with self._undamaged("a pack"):
            for pack in {self._where[digest] for digest in wanted}:
                stored = encoding.convert(encoding.unpack(self._get(pack)), list[bytes])
                pairs = zip(self._packs[pack], stored, strict=True)
                blocks.update(pair for pair in pairs if pair[0] in wanted)
        return [blocks[piece.hash] for piece in batch]

    def prepare(self, files: Manifest) -> list[bool]:
        return [piece.hash not in self._where for piece in pieces(files)]

    def write(self, batch: list[Piece], blocks: list[bytes]) -> list[str]:
        good = {p.hash: block for p, block in zip(batch, blocks, strict=True) if p.matches(block)}
        if good:
            pack = f"packs/{hash_block(b''.join(good)).hex()}"
            self._s3.put_object(Bucket=self._name, Key=pack, Body=encoding.pack([*good.values()]))
            self._add(pack, list(good))
        return [piece.path for piece in batch if piece.hash not in good]

    def commit(self, run: Run, harvest: Harvest) -> None:
        previous = self.latest
        used = {self._where[piece.hash] for piece in pieces(harvest.files)}
        number = previous.number + 1 if previous else 1
        snapshot = Snapshot(number, run, harvest, {pack: self._packs[pack] for pack in used})
        self._s3.put_object(
            Bucket=self._name, Key=_key(number), Body=encoding.pack(snapshot), IfNoneMatch="*"
        )
        self._adopt(snapshot)
        # The snapshot before stays whole, for a client that is reading it right now.
        keep = {_key(number), _key(number - 1), *used, *(previous.packs if previous else ())}
        keys = list_keys(self._s3, self._name, "packs/", "snapshots/")
        delete_keys(self._s3, self._name, [key for key in keys if key not in keep])

    @contextlib.contextmanager
    def _undamaged(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError) as error:
            raise CloudtrainError(
                f"The backup is damaged ({what} in {self._name}). Start the machine with "
                "`cloudtrain up`, and fetch from its disk."
            ) from error

    def _adopt(self, snapshot: Snapshot) -> None:
        self.latest, self._packs, self._where = snapshot, {}, {}
        for pack, hashes in snapshot.packs.items():
            self._add(pack, hashes)

    def _add(self, pack: str, hashes: list[bytes]) -> None:
        self._packs[pack] = hashes
        self._where.update(dict.fromkeys(hashes, pack))

    @aws_errors.explained()
    def _get(self, key: str) -> bytes:
        return self._s3.get_object(Bucket=self._name, Key=key)["Body"].read()


def list_keys(s3: "S3Client", bucket: str, *prefixes: str) -> list[str]:
    return [
        item["Key"]
        for prefix in prefixes
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        for item in page.get("Contents", [])
    ]


def delete_keys(s3: "S3Client", bucket: str, keys: list[str]) -> None:
    for start in range(0, len(keys), 1000):
        batch = keys[start : start + 1000]
        s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": key} for key in batch]})


def _key(number: int) -> str:
    return f"snapshots/{number:012}"
