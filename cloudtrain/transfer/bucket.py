"""An S3 bucket as the source or the sink of a transfer.

Pieces are stored in packs named by their content, each piece readable by itself. A snapshot,
written last and never changed, says which packs make up which files.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from cloudtrain.basics import aws_errors, encoding
from cloudtrain.errors import CloudtrainError
from cloudtrain.records.runs import Run
from cloudtrain.transfer.harvest import Harvest
from cloudtrain.transfer.manifest import Manifest, Piece, hash_block, pieces

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_VERSION = 1
SNAPSHOTS = "snapshots/"
# The hash of each piece in a pack, and where its bytes start and end there.
_Pack = dict[bytes, tuple[int, int]]


@dataclass
class Snapshot:
    run: Run | None
    harvest: Harvest
    project: Manifest = field(default_factory=dict)  # on spot: the uploaded files
    packs: dict[str, _Pack] = field(default_factory=dict)
    version: int = _VERSION


class Bucket:
    def __init__(self, s3: "S3Client", name: str) -> None:
        self._s3 = s3
        self._name = name
        self._packs: dict[str, _Pack] = {}
        self._where: dict[bytes, str] = {}
        self._key = ""
        self.latest: Snapshot | None = None
        self.refresh()

    def refresh(self) -> None:
        key = max(list_keys(self._s3, self._name, SNAPSHOTS), default="")
        if key and key != self._key:
            with self._undamaged(key):
                plain = encoding.unpack(self._get(key))
                stored = encoding.check_version(plain, _VERSION, self._name)
                self._adopt(key, encoding.convert(stored, Snapshot))

    def read(self, batch: list[Piece]) -> list[bytes]:
        blocks: dict[bytes, bytes] = {}
        wanted = {piece.hash for piece in batch}
        with self._undamaged("a pack"):
            for pack in {self._where[digest] for digest in wanted}:
                spans = {d: span for d, span in self._packs[pack].items() if d in wanted}
                first, last = min(spans.values())[0], max(spans.values())[1]
                data = self._get(pack, Range=f"bytes={first}-{last - 1}")
                for digest, (start, end) in spans.items():
                    stored = encoding.unpack(data[start - first : end - first])
                    blocks[digest] = encoding.convert(stored, bytes)
        return [blocks[piece.hash] for piece in batch]

    def prepare(self, files: Manifest) -> list[bool]:
        return [piece.hash not in self._where for piece in pieces(files)]

    def write(self, batch: list[Piece], blocks: list[bytes]) -> list[str]:
        good = {p.hash: block for p, block in zip(batch, blocks, strict=True) if p.matches(block)}
        if good:
            stored = [encoding.pack(block) for block in good.values()]
            body = b"".join(stored)
            pack = f"packs/{hash_block(body).hex()}"
            self._s3.put_object(Bucket=self._name, Key=pack, Body=body)
            spans = pairwise(accumulate(map(len, stored), initial=0))
            self._add(pack, dict(zip(good, spans, strict=True)))
        return [piece.path for piece in batch if piece.hash not in good]

    def commit(self, snapshot: Snapshot, epoch: int, last_epoch: Callable[[], int]) -> None:
        """A later epoch's snapshots sort after ours, so we can never displace them."""
        previous, before = self.latest, self._key
        files = snapshot.project | snapshot.harvest.files
        used = {self._where[piece.hash] for piece in pieces(files)}
        # In their order, which decides for a piece that lies in two.
        snapshot.packs = {pack: spans for pack, spans in self._packs.items() if pack in used}
        key = f"{SNAPSHOTS}{epoch:06}-{int(before[-12:] or 0) + 1:012}"
        self._require(epoch, last_epoch())
        body = encoding.pack(snapshot)
        self._s3.put_object(Bucket=self._name, Key=key, Body=body, IfNoneMatch="*")
        self._adopt(key, snapshot)
        # The snapshot before stays whole, for a client that is reading it right now.
        keep = {key, before, *used, *(previous.packs if previous else ())}
        keys = list_keys(self._s3, self._name, SNAPSHOTS, "packs/")
        if waste := [key for key in keys if key not in keep]:
            # After the listing, so that nothing in it can be a successor's.
            self._require(epoch, last_epoch())
            delete_keys(self._s3, self._name, waste)

    def _require(self, epoch: int, last: int) -> None:
        if epoch < last:
            raise CloudtrainError("A newer machine has taken over the bucket.")

    @contextlib.contextmanager
    def _undamaged(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError) as error:
            raise CloudtrainError(
                f"The backup is damaged ({what} in {self._name}). Start the machine with "
                "`cloudtrain up`, and fetch from its disk."
            ) from error

    def _adopt(self, key: str, snapshot: Snapshot) -> None:
        self._key, self.latest, self._packs, self._where = key, snapshot, {}, {}
        for pack, hashes in snapshot.packs.items():
            self._add(pack, hashes)

    def _add(self, pack: str, hashes: _Pack) -> None:
        self._packs[pack] = hashes
        self._where.update(dict.fromkeys(hashes, pack))

    @aws_errors.explained()
    def _get(self, key: str, **options: Any) -> bytes:
        return self._s3.get_object(Bucket=self._name, Key=key, **options)["Body"].read()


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
        answer = s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": k} for k in batch]})
        # S3 answers 200 even when it refuses every key.
        for error in answer.get("Errors", []):
            raise CloudtrainError(
                f"S3 won't delete {error['Key']} from {bucket} ({error['Code']}). "
                "Allow s3:DeleteObject there, then try again."
            )
