"""The GPU and its driver, from what the probe has found."""

import re

from cloudtrain.doctor.findings import Findings
from cloudtrain.recipes.compatibility import dotted
from cloudtrain.recipes.probe import Card, Facts, counted
from cloudtrain.recipes.running import Runner

DRIVER_SECONDS = 10
# In MiB, what a second process needs for a context, cuDNN and XLA.
_ROOM = 1500


def has_nvidia(facts: Facts) -> bool:
    """An nvidia-smi that fails may be left over from a card that is gone."""
    seen = facts.cards or facts.nvidia_devices or facts.nvidia_device_files
    return bool(seen or facts.driver_hangs)


def describe(facts: Facts) -> str:
    if not has_nvidia(facts):
        other = facts.other_vendors
        return f"only an {other} GPU, which CUDA can't use" if other else "no NVIDIA GPU"
    names = [_card(card) for card in facts.cards]
    names = names or [f"an NVIDIA card ({each.name})" for each in facts.architectures]
    return counted(names) or "an NVIDIA card, model unknown"


def note_driver(findings: Findings, facts: Facts) -> bool:
    """False, with nothing noted, if it is missing or broken: the fix depends on whose it is."""
    if facts.cards:
        branch = facts.cards[0].driver
        findings.add("driver", "ok", str(branch or "it answers, but its version is unknown"))
    elif facts.driver_hangs:
        found = f"unknown: nvidia-smi did not answer in {DRIVER_SECONDS} s"
        findings.add("driver", "warning", found, "If it stays so, restart the machine.")
    return bool(facts.cards) or facts.driver_hangs


def is_taken(run: Runner, facts: Facts) -> bool:
    """Whether a test could take memory that another program, such as a training, needs."""
    if not facts.cards:
        return False
    query = ["nvidia-smi", "--query-gpu=memory.used,memory.total", "--format=csv,noheader,nounits"]
    answer = run(query, DRIVER_SECONDS)
    rows = re.findall(r"^(\d+), (\d+)\s*$", answer.text if answer else "", re.M)
    sizes = [(int(used), int(total)) for used, total in rows]
    return any(used > total / 2 and total - used < max(_ROOM, total / 5) for used, total in sizes)


def _card(card: Card) -> str:
    name = "an NVIDIA card, model unknown" if card.name.startswith("[") else card.name
    kind = card.architecture
    capability = f", capability {dotted(card.capability)}" if card.capability else ""
    return f"{name} ({kind.name if kind else 'architecture unknown'}{capability})"
