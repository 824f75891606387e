"""A project folder as the source or the sink of a transfer."""

import contextlib
import os
import stat
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from cloudtrain import outputs
from cloudtrain.errors import CloudtrainError
from cloudtrain.transfer.index import Index
from cloudtrain.transfer.manifest import Contents, Entry, Manifest, Piece, pieces
from cloudtrain.transfer.staging import Staging, read_piece
from cloudtrain.transfer.walk import Listing

# Smaller files are cheaper to send again than to look for.
_WORTH_REUSING = 64 << 10


class Tree:
    def __init__(self, root: Path, outputs: str, index_file: Path, staging: Staging) -> None:
        self.root = root
        self.outputs = outputs
        self._index_file = index_file
        self._staging = staging
        self._incoming: Manifest = {}

    @cached_property
    def index(self) -> Index:
        return Index(self._index_file)

    def describe(self, listing: Listing) -> Manifest:
        files = {}
        for path, status in listing.items():
            with contextlib.suppress(FileNotFoundError):
                files[path] = self.index.describe(self.root, path, status)
        return files

    def look_up(self, paths: Iterable[str]) -> Manifest:
        listing = {}
        for path in paths:
            status = self._stat(path)
            if status and stat.S_ISDIR(status.st_mode) == path.endswith("/"):
                listing[path] = status
        return self.describe(listing)

    def read(self, batch: list[Piece]) -> list[bytes]:
        return [read_piece(f"{self.root}/{piece.path}", piece) for piece in batch]

    def prepare(self, files: Manifest) -> list[bool]:
        for path, entry in files.items():
            check_path(path)
            if not entry.is_plausible:
                raise CloudtrainError(f"The description of {path!r} arrived damaged. Try again.")
        self._incoming = files
        self._staging.open()
        nearby = {piece.hash: piece for piece in pieces(self.index.last_seen(_WORTH_REUSING))}
        held = [self._staging.holds(piece) for piece in pieces(files)]
        self._staging.need(
            sum(p.length for p, has in zip(pieces(files), held, strict=True) if not has)
        )
        return [
            not (has or self._reuse(piece, nearby.get(piece.hash)))
            for piece, has in zip(pieces(files), held, strict=True)
        ]

    def write(self, batch: list[Piece], blocks: list[bytes]) -> list[str]:
        changed = []
        for piece, block in zip(batch, blocks, strict=True):
            if piece.matches(block):
                self._staging.write(piece, block)
            else:
                changed.append(piece.path)
        return changed

    def commit(self, skip: list[str], replaceable: Contents, delete: list[str]) -> list[str]:
        """Rename the staged files into place, and return the paths that were set aside.

        An old file is overwritten or deleted only if it holds what `replaceable` says.
        """
        label, displaced, skipped = outputs.new_id(), [], set(skip)
        folders = {""}
        try:
            self._delete(delete, replaceable)
            for path, entry in self._incoming.items():
                if path in skipped:
                    continue
                if obstacle := self._obstacle(path, entry, replaceable, folders):
                    outputs.set_aside(self.root / self.outputs, label, [obstacle], self.root)
                    displaced.append(obstacle)
                self._place(path, entry, folders)
        finally:
            self.index.save()
        self._staging.close()
        return displaced

    def _stat(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(f"{self.root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _reuse(self, piece: Piece, twin: Piece | None) -> bool:
        """Take the piece from a file that is here already: an older version, or a moved file."""
        return twin is not None and not self.write([piece], self.read([twin]))

    def _delete(self, paths: list[str], replaceable: Contents) -> None:
        present = self.look_up(paths)
        for path in paths:
            self.index.forget(path)
            if path in present and present[path].content == replaceable.get(path):
                if not path.endswith("/"):
                    (self.root / path).unlink()
                with contextlib.suppress(OSError):
                    for folder in _folders_of(path):
                        (self.root / folder).rmdir()

    def _obstacle(
        self, path: str, entry: Entry, replaceable: Contents, folders: set[str]
    ) -> str | None:
        """What lies where `path` must go, and would be lost."""
        if path.rpartition("/")[0] not in folders:
            for folder in _folders_of(path):
                if (self.root / folder).is_file():
                    return folder
        if path.endswith("/") or not (status := self._stat(path)):
            return None
        if stat.S_ISDIR(status.st_mode):
            return path
        content = self.index.describe(self.root, path, status).content
        return None if content in (entry.content, replaceable.get(path)) else path

    def _place(self, path: str, entry: Entry, folders: set[str]) -> None:
        folder, target = path.rpartition("/")[0], f"{self.root}/{path}"
        if folder not in folders:
            (self.root / folder).mkdir(parents=True, exist_ok=True)
            folders.add(folder)
        if not path.endswith("/"):
            self._staging.place(path, entry, target)
            if entry.executable:
                os.chmod(target, os.stat(target).st_mode | 0o111)
            self.index.remember(path, os.stat(target), entry.content)
        self.index.mark_synced(path, entry.content)


def _folders_of(path: str) -> list[str]:
    """Innermost first; an empty folder counts as its own."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(len(parts) - 1, 0, -1)]


def check_path(path: str) -> None:
    """Refuse a path from the other side that could lead out of the project folder."""
    parts = path.removesuffix("/").split("/")
    forbidden = '\0\\:*?"<>|' if os.name == "nt" else "\0"
    if any(part in ("", ".", "..") for part in parts) or any(c in path for c in forbidden):
        raise CloudtrainError(
            f"{path!r} is not a name that a file can have here. "
            "Rename it on the machine (`cloudtrain ssh`) and try again."
        )
