"""Which line of training a set of outputs belongs to. Each `--fresh` starts a new one.

Steps and clocks can't tell: the old line's step 900 must never beat the new line's step 10.
"""

from dataclasses import dataclass, field
from pathlib import Path

from cloudtrain.basics import encoding

_VERSION = 1


@dataclass
class Lineage:
    ids: list[str] = field(default_factory=list)  # oldest first; empty if not known
    version: int = _VERSION

    @classmethod
    def read(cls, file: Path) -> "Lineage":
        return encoding.load_json_if_there(file, cls, _VERSION) or cls()

    def write(self, file: Path) -> None:
        if self.ids and self != self.read(file):
            encoding.save_json(file, self)

    def replaces(self, other: "Lineage") -> bool:
        return bool(other.ids) and other.ids[-1] in self.ids[:-1]

    def differs(self, other: "Lineage") -> bool:
        return bool(self.ids and other.ids) and self.ids[-1] != other.ids[-1]
