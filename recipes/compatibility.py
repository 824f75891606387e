"""The compatibility table, as types."""

import re
import tomllib
from dataclasses import dataclass, field
from importlib.resources import files

from cloudtrain.basics import encoding

Version = tuple[int, ...]


def parse_version(text: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", text)))


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def span(ends: tuple[Version, Version]) -> str:
    return " to ".join(dict.fromkeys(map(dotted, ends)))


@dataclass
class Architecture:
    name: str
    capability: Version
    pci: list[tuple[int, int]]
    driver: int
    oldest_driver: int
    image: str
    open_modules: bool = False
    models: list[str] = field(default_factory=list)  # as AWS names them


@dataclass
class Release:
    series: tuple[Version, Version]
    pythons: tuple[Version, Version]
    keep: list[str] = field(default_factory=list)
    cuda: str = ""
    cudnn: str = ""
    oldest_driver: int = 0
    architectures: tuple[str, str] | None = None
    cuda_lock: str | None = None
    conda: list[str] = field(default_factory=list)
    gpu_package: str | None = None

    def runs_on(self, architecture: Architecture) -> bool:
        if not self.architectures:
            return False
        names = [each.name for each in TABLE.architectures]
        first, last = map(names.index, self.architectures)
        return first <= names.index(architecture.name) <= last

    @property
    def each_series(self) -> list[str]:
        """Newest first."""
        (major, first, *_), (_, last) = self.series
        return [f"{major}.{minor}" for minor in range(last, first - 1, -1)]


@dataclass
class Framework:
    title: str
    module: str
    packages: list[str]
    releases: list[Release]
    beside: list[str] = field(default_factory=list)
    companions: dict[str, dict[str, str]] = field(default_factory=dict)
    own_extra: str | None = None
    own_index: bool = False
    built_on: list[str] = field(default_factory=list)
    says_why: str = ""
    cuda_build: str = ""

    def release(self, version: str) -> Release | None:
        """Of a version, or of a series."""
        number = parse_version(version)[:3]
        fits = (r for r in self.releases if r.series[0][: len(number)] <= number)
        return next((r for r in fits if number[:2] <= r.series[1]), None)

    @property
    def probe(self) -> str:
        """The name of its script."""
        return f"framework_{self.title.lower()}.py"


@dataclass
class StackRow:
    versions: list[str] = field(default_factory=list)
    framework: str = ""
    lock: str = ""
    any_version: bool = False
    detection: bool = False


@dataclass
class Table:
    architectures: list[Architecture]
    frameworks: dict[str, Framework]
    stacks: dict[str, StackRow]

    def by_capability(self, capability: Version) -> Architecture:
        return [each for each in self.architectures if each.capability <= capability][-1]

    def by_pci_id(self, device: int) -> Architecture | None:
        fits = (a for a in self.architectures if any(low <= device <= high for low, high in a.pci))
        return next(fits, None)

    def by_model(self, name: str) -> Architecture | None:
        fits = (a for a in self.architectures if any(is_model(m, name) for m in a.models))
        return next(fits, None)


def is_model(model: str, full_name: str) -> bool:
    """Whether `A100` or `rtx4090` means the card that the driver calls `full_name`."""

    def words(name: str) -> set[str]:
        spaced = re.sub(r"(RTX|GTX|PRO)(?=\d|PRO)", r"\1 ", name.upper())
        return set(re.findall(r"[A-Z0-9]+", spaced))

    return words(model) - {"NVIDIA", "TESLA"} <= words(full_name)


_TEXT = (files("cloudtrain.recipes") / "compatibility.toml").read_text("utf-8")
TABLE = encoding.convert(tomllib.loads(_TEXT), Table)
