"""Names for files that a Windows or macOS disk could not hold as they are."""

import os
import re
import tempfile
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cloudtrain.transfer.manifest import hash_block

_NOT_ON_WINDOWS = re.compile(
    r'[\x01-\x1f\\:*?"<>|]|(?<=[^/.])[. ](?=/|$)|(?<=[^/]\.)\.(?=/|$)'
    r"|(?<![^/])(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:[./]|$)).",
    re.I,
)
_NOT_UNICODE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class Disk:
    """Asked of the disk, not the system: a Linux laptop can have a memory stick."""

    ignores_case: bool
    has_windows_rules: bool
    needs_unicode: bool

    @classmethod
    def at(cls, folder: Path) -> "Disk":
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as trial:

            def takes(name: str) -> bool:
                try:
                    Path(trial, name).touch()
                except (OSError, UnicodeError):
                    return False
                return name in os.listdir(trial)

            Path(trial, "a").touch()
            return cls(not takes("A"), not takes("b?"), os.name == "nt" or not takes("\udcff"))

    def renames(self, paths: Iterable[str]) -> dict[str, str]:
        """The new path of each that needs one."""
        ordered = sorted(paths)
        # A file gives way to a folder whose name differs only in case.
        folders = {path.rpartition("/")[0] for path in ordered} if self.ignores_case else set()
        taken = {fold(f[:end]) for f in folders for end, c in enumerate(f + "/") if c == "/"}
        renames = {}
        for path in ordered:
            new = _NOT_ON_WINDOWS.sub(_escaped, path) if self.has_windows_rules else path
            new = _NOT_UNICODE.sub(_escaped, new) if self.needs_unicode else new
            if (key := fold(new) if self.ignores_case else new) in taken:
                stem, suffix = os.path.splitext(new)
                new = (
                    f"{stem}~{hash_block(path.encode(errors='surrogateescape')).hex()[:6]}{suffix}"
                )
            taken.add(key)
            if new != path:
                renames[path] = new
        return renames


def _escaped(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogateescape"))


def fold(path: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", path).casefold()
