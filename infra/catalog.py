"""Which instance types have which GPU."""

import csv
from pathlib import Path
from typing import NamedTuple


class InstanceType(NamedTuple):
    name: str
    gpu: str
    number: int


class Specification(NamedTuple):
    name: str
    gpu: str
    number: int
    gpu_memory: int  # GB in each, as the card is sold
    vcpus: int
    memory: int  # GiB


# What `gpu:` chooses from. Where no price is known, they are tried in this order.
# Whole NVIDIA GPUs on x86 only.
_TYPES = [
    InstanceType(*row)
    for row in [
        ("g4dn.xlarge", "T4", 1),
        ("g4dn.2xlarge", "T4", 1),
        ("g6.xlarge", "L4", 1),
        ("p2.xlarge", "K80", 1),
        ("g6.2xlarge", "L4", 1),
        ("g5.xlarge", "A10G", 1),
        ("g5.2xlarge", "A10G", 1),
        ("g6e.xlarge", "L40S", 1),
        ("g6e.2xlarge", "L40S", 1),
        ("p3.2xlarge", "V100", 1),
        ("g7e.2xlarge", "RTX PRO 6000", 1),
        ("g4dn.12xlarge", "T4", 4),
        ("g6.12xlarge", "L4", 4),
        ("g5.12xlarge", "A10G", 4),
        ("p5.4xlarge", "H100", 1),
        ("p2.8xlarge", "K80", 8),
        ("g4dn.metal", "T4", 8),
        ("g7e.12xlarge", "RTX PRO 6000", 2),
        ("g6e.12xlarge", "L40S", 4),
        ("p3.8xlarge", "V100", 4),
        ("g6.48xlarge", "L4", 8),
        ("g5.48xlarge", "A10G", 8),
        ("g7e.24xlarge", "RTX PRO 6000", 4),
        ("p4d.24xlarge", "A100", 8),
        ("p4de.24xlarge", "A100", 8),
        ("g6e.48xlarge", "L40S", 8),
        ("p3dn.24xlarge", "V100", 8),
        ("g7e.48xlarge", "RTX PRO 6000", 8),
        ("p5.48xlarge", "H100", 8),
        ("p5en.48xlarge", "H200", 8),
        ("p6-b200.48xlarge", "B200", 8),
    ]
]
# `any` never falls back on a machine that costs several times as much.
_ANY = ("T4", "L4", "A10G")
GPUS = list(dict.fromkeys(kind.gpu for kind in _TYPES))
# The nearest that AWS still rents, for the GPUs that it has retired.
SUCCESSORS = {"K80": "T4", "V100": "A10G"}


def rentable() -> list[Specification]:
    """Every x86 type with whole NVIDIA GPUs that AWS still rents, by EC2's own description."""
    text = Path(__file__).with_name("instance_types.csv").read_text("utf-8")
    _, *rows = csv.reader(text.splitlines())
    return [Specification(name, gpu, *map(int, figures)) for name, gpu, *figures in rows]


def types_for(gpu: str, number: int) -> list[InstanceType]:
    """In the order to try them: the smallest machines that have at least `number`."""
    models = _ANY if gpu == "any" else (gpu,)
    fitting = [kind for kind in _TYPES if kind.gpu in models and kind.number >= number]
    fewest = min((kind.number for kind in fitting), default=0)
    return [kind for kind in fitting if kind.number == fewest]
