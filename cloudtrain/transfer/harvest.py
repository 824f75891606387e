"""What a machine holds that is worth bringing home, and how much of it a command takes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from cloudtrain.checkpoints import Checkpoint
from cloudtrain.records.lineage import Lineage
from cloudtrain.transfer.manifest import Manifest


@dataclass(frozen=True)
class Scope:
    """What to take besides results, logs and the newest complete checkpoint."""

    older_checkpoints: bool
    leftovers: bool  # set-aside files, broken checkpoints, and files written outside outputs


EVERYTHING = Scope(older_checkpoints=True, leftovers=True)
ESSENTIALS = Scope(older_checkpoints=False, leftovers=False)


@dataclass
class Harvest:
    files: Manifest = field(default_factory=dict)  # by the path that each gets on the laptop
    origins: dict[str, str] = field(default_factory=dict)  # the machine's path, where it differs
    # The whole ones, each with its `files` as in the manifest: they go together or not at all.
    checkpoints: list[Checkpoint] = field(default_factory=list)
    newest: list[str] = field(default_factory=list)
    older: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)  # by their path on the machine
    busy: list[str] = field(default_factory=list)  # left out, since they are being written
    lineage: Lineage = field(default_factory=Lineage)

    def unwanted(self, scope: Scope) -> set[str]:
        older = [] if scope.older_checkpoints else self.older
        return {*older, *([] if scope.leftovers else self.leftovers)}

    def whole_checkpoints(self) -> list[Checkpoint]:
        return [each for each in self.checkpoints if all(map(self.files.__contains__, each.files))]

    def with_companions(self, paths: Collection[str]) -> set[str]:
        """`paths`, and the other files of each checkpoint that one of them belongs to."""
        groups = (each.files for each in self.checkpoints)
        return set(paths).union(*(group for group in groups if any(p in paths for p in group)))

    def without(self, paths: Collection[str]) -> "Harvest":
        files = {path: entry for path, entry in self.files.items() if path not in paths}
        return replace(self, files=files, newest=[p for p in self.newest if p not in paths])

    def renamed(self, names: Mapping[str, str]) -> "Harvest":
        """For the last step of a fetch: `older` and `leftovers` have been applied by then."""

        def new(paths: Collection[str]) -> list[str]:
            return [names.get(path, path) for path in paths]

        kept = {path: origin for path, origin in self.origins.items() if path not in names}
        return replace(
            self,
            files=dict(zip(new(self.files), self.files.values(), strict=True)),
            origins=kept | {names[path]: self.origins.get(path, path) for path in names},
            checkpoints=[replace(each, files=tuple(new(each.files))) for each in self.checkpoints],
            newest=new(self.newest),
        )
