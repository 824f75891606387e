"""The software that a project needs, as plain data that a machine can act on by itself."""

from dataclasses import dataclass, field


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
