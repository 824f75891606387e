"""Which files of a project folder are no part of its upload."""

import re
from collections.abc import Iterable
from pathlib import Path

import gitmatch

from cloudtrain.errors import UsageError
from cloudtrain.transfer.clutter import is_clutter, name_of
from cloudtrain.transfer.walk import Listing, walk

IGNORE_FILE = ".cloudtrainignore"
MOST_FILES = 1_000_000
_MOST_RULE_BYTES = 256 << 10

_SECRET_NAME = re.compile(
    r"\.env(\..*|rc)?|\.ssh|\.aws|\.netrc|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)|.*\.ppk"
)
_KEY_TEXT = re.compile(rb"^-----BEGIN [A-Z ]*PRIVATE KEY|\"private_key\": *\"-----BEGIN", re.M)
_KEY_NAME = re.compile(r"\.?[^.]+|id_.*|.*\.(pem|key|txt|json|bak|old|priv)", re.I)
_KEY_SIZES = range(100, 16_384)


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
        if size not in _KEY_SIZES or not _KEY_NAME.fullmatch(name_of(path)):
            return False
        if path.endswith("/") or self._verdict(path) is False:
            return False
        with open(f"{self._root}/{path}", "rb") as file:
            return _KEY_TEXT.search(file.read()) is not None

    def _verdict(self, path: str) -> bool | None:
        """True if the rules leave it out, False if they ask for it by its very name."""
        for rule in self._rules:
            if rule.match(path.rstrip("/"), path.endswith("/")):
                if not rule.negative:
                    return True
                # `!src/` or `!*.json` must not let a secret through.
                return False if name_of(rule.pattern.lstrip("!")) == name_of(path) else None
        return None

    def _skips(self, path: str) -> bool:
        if path.rstrip("/") in self._never:
            return True
        if (verdict := self._verdict(path)) is not None:
            return verdict
        return is_clutter(self._root, path) or _SECRET_NAME.fullmatch(name_of(path)) is not None


def _as_meant(line: str) -> str:
    """git would read `.\\data\\raw` and `./data` as rules that match nothing."""
    line = re.sub(r"(?<=[^\\])\\(?![#! \[\]?\\])", "/", line)
    return re.sub(r"^(!?)\./", r"\1/", line)


def _read_rules(file: Path) -> list[gitmatch.Pattern[str]]:
    """The last first, since it decides."""
    if not file.is_file():
        return []
    if file.stat().st_size > _MOST_RULE_BYTES:
        raise UsageError(f"{file} is larger than {_MOST_RULE_BYTES >> 10} KB. Use patterns in it.")
    try:
        lines = file.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    return gitmatch.compile(map(_as_meant, lines)).patterns[::-1]
