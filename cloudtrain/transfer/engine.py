"""Streaming pieces from a source to a sink, several batches at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Protocol

from cloudtrain.transfer.manifest import PIECE_SIZE, Manifest, Piece, pieces

# Each holds a few copies of one batch, so this also bounds memory.
WORKERS = 10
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
        refused = sink.write(batch, source.read(asked))
        advance(sum(piece.length for piece in batch))
        return refused

    def wanted() -> Iterator[Piece]:
        for piece, needed in zip(pieces(files), sink.prepare(files), strict=True):
            if needed:
                yield piece
            else:
                advance(piece.length)

    batches, pool = _batches(wanted()), ThreadPoolExecutor(WORKERS)
    moving: set[Future[list[str]]] = set()
    changed: set[str] = set()
    try:
        # Only a few wait their turn, so that the pieces of many files are never all in memory.
        while moving := moving | {
            pool.submit(move, batch) for batch in islice(batches, 2 * WORKERS - len(moving))
        }:
            done, moving = wait(moving, return_when=FIRST_COMPLETED)
            changed.update(*(future.result() for future in done))
        return changed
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
