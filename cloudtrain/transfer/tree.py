"""A project folder as the source or the sink of a transfer."""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from cloudtrain.errors import CloudtrainError
from cloudtrain.records import outputs
from cloudtrain.transfer.index import Index
from cloudtrain.transfer.manifest import (
    Contents,
    Entry,
    Manifest,
    Piece,
    pieces,
    pieces_of,
    total_size,
)
from cloudtrain.transfer.staging import Staging, read_piece
from cloudtrain.transfer.walk import Listing, Status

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
        return {path: entry for path in listing if (entry := self.entry(path, listing[path]))}

    def look_up(self, paths: Iterable[str]) -> Manifest:
        return {path: entry for path in paths if (entry := self.entry(path))}

    def entry(self, path: str, listed: Status | None = None) -> Entry | None:
        status = listed or self._stat(path)
        if not status or stat.S_ISDIR(status.st_mode) != path.endswith("/"):
            return None
        try:
            return self.index.describe(self.root, path, status)
        except FileNotFoundError:
            return None

    def read(self, batch: list[Piece]) -> list[bytes]:
        return [read_piece(f"{self.root}/{piece.path}", piece) for piece in batch]

    def prepare(self, files: Manifest) -> list[bool]:
        for path, entry in files.items():
            check_path(path)
            if not entry.is_plausible:
                raise CloudtrainError(f"The description of {path!r} arrived damaged. Try again.")
        self._incoming = files
        self._staging.open()
        held = set(self._staging.held(pieces(files)))
        self._staging.need(total_size(files) - sum(piece.length for piece in held))
        twins = self._twins(files)
        return [
            not (piece in held or (piece.hash in twins and self._reuse(piece, twins[piece.hash])))
            for piece in pieces(files)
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
        arrived, by_folder = [p for p in self._incoming if p not in skipped], defaultdict(list)
        self._staging.finish([path for path in arrived if path[-1] != "/"], self._incoming)
        for path in arrived:
            by_folder[path.rpartition("/")[0]].append(path)

        def set_aside(obstacle: str) -> None:
            outputs.set_aside(self.root / self.outputs, label, [obstacle], self.root)
            displaced.append(obstacle)

        try:
            self._delete(delete, replaceable)
            # Outer folders first, while they are still new.
            for folder in sorted(by_folder):
                self._place(folder, by_folder[folder], replaceable, set_aside)
        finally:
            self.index.save()
        self._staging.close()
        self._incoming = {}
        return displaced

    def _stat(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(f"{self.root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _twins(self, files: Manifest) -> dict[bytes, Piece]:
        """Where pieces of `files` may lie here already: in an older version, or a moved file."""
        large = {path: entry for path, entry in files.items() if entry.size >= _WORTH_REUSING}
        wanted = {piece.hash for piece in pieces(large)}
        seen = self.index.last_seen(_WORTH_REUSING) if wanted else ()
        return {p.hash: p for file in seen for p in pieces_of(*file) if p.hash in wanted}

    def _reuse(self, piece: Piece, twin: Piece) -> bool:
        return not self.write([piece], self.read([twin]))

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

    def _place(
        self, folder: str, paths: list[str], replaceable: Contents, set_aside: Callable[[str], None]
    ) -> None:
        for outer in _folders_of(f"{folder}/"):
            if (self.root / outer).is_file():
                set_aside(outer)
        files = {path: self._incoming[path] for path in paths if not path.endswith("/")}
        if not (at_once := files and self._staging.place_folder(files, self.root / folder)):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        for path, entry in files.items():
            target = f"{self.root}/{path}"
            if not at_once:
                if self._would_be_lost(path, entry, replaceable):
                    set_aside(path)
                self._staging.place(path, target)
            if entry.executable:
                os.chmod(target, os.stat(target).st_mode | 0o111)
            self.index.remember(path, os.stat(target), entry.content)
            self.index.mark_synced(path, entry.content)
        if f"{folder}/" in paths:
            self.index.mark_synced(f"{folder}/", b"")

    def _would_be_lost(self, path: str, entry: Entry, replaceable: Contents) -> bool:
        if not (status := self._stat(path)):
            return False
        if stat.S_ISDIR(status.st_mode):
            return True
        content = self.index.describe(self.root, path, status).content
        return content not in (entry.content, replaceable.get(path))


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
