"""Streaming pieces from a source to a sink, several batches at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from cloudtrain.transfer.manifest import PIECE_SIZE, Manifest, Piece, pieces

# Each holds a few copies of one batch, so this also bounds memory.
WORKERS = 6
_PIECES_PER_BATCH = 2000


class Source(Protocol):
    def read(self, batch: list[Piece]) -> list[bytes]:
        """Each piece's bytes as they are now: short or different if the file changed."""


class Sink(Protocol):
    def prepare(self, files: Manifest) -> list[bool]:
        """For each piece of `files`, whether it has to be sent."""

    def write(self, batch: list[Piece], blocks: list[bytes]) -> list[str]:
        """Store the blocks that match their hash, and name the files of those that don't."""


def send(
    files: Manifest,
    source: Source,
    sink: Sink,
    advance: Callable[[int], None] = lambda size: None,
    origins: Mapping[str, str] | None = None,
) -> set[str]:
    """Stage `files` in the sink, and return those that changed or vanished on the way.

    Nothing is visible until the caller commits. `origins` gives the source's own path for
    files that arrive under another.
    """
    renamed = origins or {}

    def move(batch: list[Piece]) -> list[str]:
        asked = [p._replace(path=renamed[p.path]) if p.path in renamed else p for p in batch]
        changed = sink.write(batch, source.read(asked))
        advance(sum(piece.length for piece in batch))
        return changed

    marked = list(zip(pieces(files), sink.prepare(files), strict=True))
    advance(sum(piece.length for piece, needed in marked if not needed))
    pool = ThreadPoolExecutor(WORKERS)
    try:
        results = pool.map(move, _batches(piece for piece, needed in marked if needed))
        return {path for changed in results for path in changed}
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _batches(wanted: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for piece in wanted:
        if size + piece.length > PIECE_SIZE or len(batch) == _PIECES_PER_BATCH:
            yield batch
            batch, size = [], 0
        batch.append(piece)
        size += piece.length
    if batch:
        yield batch
