"""Where one project's things lie on the machine."""

import sys
from dataclasses import dataclass
from pathlib import Path

from cloudtrain import checkpoints
from cloudtrain.agent.nodes import awaited
from cloudtrain.basics.files import write_atomically
from cloudtrain.records import outputs
from cloudtrain.transfer.staging import Staging
from cloudtrain.transfer.tree import Tree


@dataclass(frozen=True)
class Place:
    home: Path  # all that is cloudtrain's own
    work: Path  # the uploaded folder, or the project folder itself
    outputs: str
    pattern: str  # the `checkpoints` key, or empty

    @property
    def output_dir(self) -> Path:
        return self.work / self.outputs

    @property
    def env(self) -> Path:
        return self.home / "env"

    @property
    def lineage_file(self) -> Path:
        # Not under outputs: some trainers refuse a folder that is not empty.
        return self.home / "lineage.json"

    @property
    def root(self) -> Path:
        """What all projects share."""
        return self.home.parents[1]

    @property
    def agent(self) -> Path:
        return Path(sys.argv[0]).parent

    @property
    def restored_mark(self) -> Path:
        """There once a spot machine has all that its bucket does."""
        return self.home / "restored"

    @property
    def failed_boot_mark(self) -> Path:
        return self.home / "failed-boot"

    def fail_boot(self, error: Exception) -> None:
        write_atomically(self.failed_boot_mark, (str(error) or repr(error))[:1000].encode())

    def command(self, verb: str) -> list[str]:
        # This interpreter, its options and the agent's folder, without our own arguments.
        agent = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
        return [*agent, verb, str(self.home), str(self.work), self.outputs, self.pattern]

    def tree(self, index: str = "index") -> Tree:
        staging = Staging(self.home / "staging", durable=False)
        return Tree(self.work, self.outputs, self.home / index, staging)

    def survey(self, *, writing: bool) -> list[checkpoints.Checkpoint]:
        found = checkpoints.survey(
            self.output_dir,
            skip=[outputs.OWN],
            cache=self.home / "verdicts",
            pattern=self.pattern or None,
            writing=writing,
        )
        return awaited.judged(self.home, self.output_dir, found)
