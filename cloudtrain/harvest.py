"""What a machine holds that is worth bringing home, and how much of it a command takes."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from cloudtrain.transfer.manifest import Manifest


@dataclass(frozen=True)
class Scope:
    """What to take besides results, logs and the newest complete checkpoint."""

    older_checkpoints: bool
    leftovers: bool  # set-aside files, broken checkpoints, and files written outside outputs


EVERYTHING = Scope(older_checkpoints=True, leftovers=True)


@dataclass
class Harvest:
    files: Manifest = field(default_factory=dict)  # by the path that each gets on the laptop
    origins: dict[str, str] = field(default_factory=dict)  # the machine's path, where it differs
    checkpoints: list[list[str]] = field(default_factory=list)  # files that only go together
    newest: list[str] = field(default_factory=list)
    older: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)

    def unwanted(self, scope: Scope) -> set[str]:
        older = [] if scope.older_checkpoints else self.older
        return {*older, *([] if scope.leftovers else self.leftovers)}

    def with_companions(self, paths: Collection[str]) -> set[str]:
        """`paths`, and the other files of each checkpoint that one of them belongs to."""
        return set(paths).union(*(g for g in self.checkpoints if any(p in paths for p in g)))

    def without(self, paths: Collection[str]) -> "Harvest":
        files = {path: entry for path, entry in self.files.items() if path not in paths}
        return replace(self, files=files, newest=[p for p in self.newest if p not in paths])
