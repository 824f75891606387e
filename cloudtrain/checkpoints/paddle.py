"""What `paddle.save` writes: the pickles X.pdparams, X.pdopt, ..., which are loaded as X."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from cloudtrain.checkpoints import naming, pickle_outline, steps
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.checkpoint import Checkpoint
from cloudtrain.checkpoints.interface import Format, NotACheckpointError, UnverifiedError

WEIGHTS = ".pdparams"
SUFFIXES = (WEIGHTS, ".pdopt", ".pdstates", ".pdema")
PICKLE = 0x80


class Paddle(Format):
    name = "paddle"

    def find(self, folder: Path, names: Collection[str]) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in names:
            if name.endswith(SUFFIXES) and not name.startswith("."):
                found[name.rpartition(".")[0]].append(name)
        return found

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        saved, verified = [], True
        for part in sorted(files, reverse=True):  # the states first
            with part.open("rb") as file:
                whole = Reader(file, part.name)
                if whole.at(0).integer(1) != PICKLE and whole.at(0).integer(8):
                    verified = False  # safetensors, or Paddle's own binary form
                    continue
                try:
                    saved.append(pickle_outline.read(whole).value)
                except pickle_outline.TooIntricateError:
                    verified = False
        if not any(file.suffix == WEIGHTS for file in files):
            raise NotACheckpointError
        step = steps.find(*saved)
        if not verified:
            raise UnverifiedError(step)
        return step


def require_parts(found: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Nothing lists a save's files, so expect those that the whole save before it has."""
    own = {each.path: naming.parse(each.path) for each in found if each.format == Paddle.name}
    whole = [each for each in found if each.format == Paddle.name and not each.problem]
    expected: dict[str, set[str]] = {}
    lacking = {}
    for each in sorted(whole, key=lambda each: own[each.path].order):
        suffixes = {file.removeprefix(each.path) for file in each.files}
        if missing := expected.get(own[each.path].series, set()) - suffixes:
            problem = f"{each.path.rpartition('/')[2]}{min(missing)} is missing"
            lacking[each] = replace(each, problem=problem)
        else:
            expected[own[each.path].series] = suffixes
    return [lacking.get(each, each) for each in found] if lacking else list(found)
