"""Reading a requirements.txt or a pyproject.toml, as far as that can be done without building.

What can't be read is passed over: uv names it when it installs.
"""

import codecs
import contextlib
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[=\s]*(.+)")
_INDEX = re.compile(r"(?:-i|-f|--index-url|--extra-index-url|--find-links)[=\s]*(\S+)")


@dataclass
class Listing:
    lines: list[str] = field(default_factory=list)  # one requirement each
    indexes: list[tuple[str, str]] = field(default_factory=list)  # address, environment marker

    def of(self, *packages: str) -> list[str]:
        return [line for line in self.lines if package_of(line) in packages]


def package_of(line: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", line)[0]).lower()


def read(file: Path) -> Listing:
    listing = Listing()
    with contextlib.suppress(OSError, ValueError, AttributeError, TypeError):
        if file.suffix == ".toml":
            _read_project(file, listing)
        else:
            _read_list(file, listing, set())
    return listing


def _text(file: Path) -> str:
    data = file.read_bytes()
    # PowerShell writes `pip freeze > requirements.txt` in UTF-16.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def _read_project(file: Path, listing: Listing) -> None:
    content = tomllib.loads(_text(file))
    listing.lines += [line.strip() for line in content.get("project", {}).get("dependencies", [])]
    uv = content.get("tool", {}).get("uv", {})
    lists = (each if isinstance(each, list) else [each] for each in uv.get("sources", {}).values())
    sources = [source for each in lists for source in each if "extra" not in source]
    for index in uv.get("index", []):
        # An explicit index serves only the packages that name it.
        users = [
            each.get("marker", "") for each in sources if each.get("index") == index.get("name")
        ]
        markers = users if index.get("explicit") else [""]
        listing.indexes += [(str(index.get("url")), str(marker)) for marker in markers]


def _read_list(file: Path, listing: Listing, seen: set[Path]) -> None:
    if file.resolve() in seen or not file.is_file():
        return
    seen.add(file.resolve())
    for whole in re.sub(r"\\\r?\n", " ", _text(file)).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash\b.*", "", whole).strip()
        if included := _INCLUDE.fullmatch(line):
            _read_list(file.parent / included[2], listing, seen)
        elif index := _INDEX.match(line):
            listing.indexes.append((index[1], ""))
        elif line and not line.startswith("-"):
            listing.lines.append(line)
