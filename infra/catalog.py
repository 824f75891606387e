"""Which instance types have which GPU."""

import csv
from pathlib import Path
from typing import NamedTuple

from cloudtrain.recipes.compatibility import is_model


class Specification(NamedTuple):
    name: str
    gpu: str
    number: int
    gpu_memory: int  # GB in each, as the card is sold
    vcpus: int
    memory: int  # GiB


# An account that has used these may still be offered them.
_RETIRED = [
    Specification("p2.xlarge", "K80", 1, 12, 4, 61),
    Specification("p2.8xlarge", "K80", 8, 12, 32, 488),
    Specification("p3.2xlarge", "V100", 1, 16, 8, 61),
    Specification("p3.8xlarge", "V100", 4, 16, 32, 244),
]
# `any` never falls back on a machine that costs several times as much. The cheapest is first.
_ANY = ("T4", "L4", "A10G")
# The nearest that AWS still rents, for the GPUs that it has retired.
SUCCESSORS = {"K80": "T4", "V100": "A10G"}


def rentable() -> list[Specification]:
    """Every x86 type with whole NVIDIA GPUs that AWS still rents, by EC2's own description."""
    text = Path(__file__).with_name("instance_types.csv").read_text("utf-8")
    _, *rows = csv.reader(text.splitlines())
    return [Specification(name, gpu, *map(int, figures)) for name, gpu, *figures in rows]


def models(kinds: list[Specification]) -> list[str]:
    return list(dict.fromkeys(kind.gpu for kind in kinds))


def model(name: str) -> str | None:
    """AWS's own name for what a user calls `tesla t4`."""
    known = models(rentable() + _RETIRED)
    return next((each for each in known if is_model(name, each) and is_model(each, name)), None)


def types_for(gpu: str, number: int) -> list[str]:
    """In the order to try them where no price is known."""
    wanted = _ANY if gpu == "any" else (gpu,)
    return _smallest(_RETIRED, wanted, number) + _smallest(rentable(), wanted, number)


def _smallest(kinds: list[Specification], gpus: tuple[str, ...], number: int) -> list[str]:
    """Of each model, the two smallest of the machines that have the fewest GPUs that will do."""
    fitting = [kind for kind in kinds if kind.gpu in gpus and kind.number >= number]
    fewest = min((kind.number for kind in fitting), default=0)
    by_size = sorted((k for k in fitting if k.number == fewest), key=lambda kind: kind.vcpus)
    return [name for gpu in gpus for name in [k.name for k in by_size if k.gpu == gpu][:2]]
