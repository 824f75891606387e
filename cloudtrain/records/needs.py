"""The software and data that a project needs, in a form that a machine can act on by itself."""

from dataclasses import dataclass, field


@dataclass
class Demand:
    """What the project's requirements say about the stack's framework."""

    lines: list[str]  # as they are to be shown
    versions: list[str]  # the known versions and series that they allow, the best first
    wanted: list[str]  # the same as requirements, for an install
    own_build: bool = False  # they bring it from somewhere else than PyPI
    cpu_only: bool = False


@dataclass
class Needs:
    stack: str
    python: str | None
    gpu: tuple[str, int]
    requirements: str | None
    setup: str | None
    setup_version: str
    data: dict[str, str]
    mirrors: dict[str, str]
    versions: list[str] = field(default_factory=list)  # as an earlier machine resolved them
    demand: Demand | None = None


@dataclass
class Download:
    url: str
    path: str  # inside the place; empty if it is the place itself
    sha256: str = ""
    size: int | None = None


@dataclass
class Order:
    place: str
    identity: str  # equal for equal data; with no downloads, a path on the host
    downloads: list[Download]
