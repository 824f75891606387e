"""Which files of a project folder are no part of its upload."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from pathspec import GitIgnoreSpec

from cloudtrain.errors import UsageError
from cloudtrain.transfer.walk import Listing, walk

IGNORE_FILE = ".cloudtrainignore"
MOST_FILES = 1_000_000
_MOST_RULE_BYTES = 256 << 10

_CLUTTER = frozenset(
    {".git", ".hg", ".svn", ".cloudtrain", ".DS_Store", ".cache", ".ipynb_checkpoints", ".tox"}
    | {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", "node_modules"}
)
_SECRET_NAME = re.compile(
    r"\.env(\..*|rc)?|\.ssh|\.aws|\.netrc|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)|.*\.ppk"
)
_KEY_TEXT = re.compile(rb"^-----BEGIN [A-Z ]*PRIVATE KEY|\"private_key\": *\"-----BEGIN", re.M)
_KEY_SUFFIXES = ("", ".pem", ".key", ".txt", ".json", ".bak", ".old", ".priv")
_KEY_SIZES = range(100, 16_384)


def is_clutter(root: Path, path: str) -> bool:
    """Version control, caches and environments: what tools make again."""
    if _name(path) in _CLUTTER:
        return True
    return path.endswith("/") and any(
        os.path.exists(f"{root}/{path}{marker}") for marker in ("pyvenv.cfg", "conda-meta")
    )


class Upload:
    """The project's files less outputs, `data`, clutter, secrets and what the ignore file names."""

    def __init__(self, root: Path, outputs: str, data: Iterable[str] = ()) -> None:
        self._root = root
        self._never = {outputs, ".cloudtrain", *data}
        self._rules = _read_rules(root / IGNORE_FILE)

    def listing(self) -> Listing:
        listing = walk(self._root, skip=self._skips, most=MOST_FILES + 1)
        if len(listing) > MOST_FILES:
            raise UsageError(
                f"The project has more than {MOST_FILES:,} files. Pack its data into fewer, give "
                f"it under `data`, or list it in {IGNORE_FILE}."
            )
        return listing

    def is_private_key(self, path: str, size: int) -> bool:
        # A key can have any name, so small files of the likely kinds are opened.
        name = _name(path)
        if size not in _KEY_SIZES or path.endswith("/") or self._verdict(path) is False:
            return False
        if os.path.splitext(name)[1].lower() not in _KEY_SUFFIXES and not name.startswith("id_"):
            return False
        with open(f"{self._root}/{path}", "rb") as file:
            return _KEY_TEXT.search(file.read()) is not None

    def _verdict(self, path: str) -> bool | None:
        return self._rules.check_file(path).include if self._rules else None

    def _skips(self, path: str) -> bool:
        if path.rstrip("/") in self._never:
            return True
        if (verdict := self._verdict(path)) is not None:
            return verdict
        return is_clutter(self._root, path) or _SECRET_NAME.fullmatch(_name(path)) is not None


def _name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _as_meant(line: str) -> str:
    """git would read `.\\data\\raw` and `./data` as rules that match nothing."""
    line = re.sub(r"(?<=[^\\])\\(?![#! \[\]?\\])", "/", line)
    return re.sub(r"^(!?)\./", r"\1/", line)


def _read_rules(file: Path) -> GitIgnoreSpec | None:
    if not file.is_file():
        return None
    if file.stat().st_size > _MOST_RULE_BYTES:
        raise UsageError(f"{file} is larger than {_MOST_RULE_BYTES >> 10} KB. Use patterns in it.")
    try:
        return GitIgnoreSpec.from_lines(map(_as_meant, file.read_text("utf-8-sig").splitlines()))
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise UsageError(f"{file}: {error}. Write it as in a .gitignore file.") from error
