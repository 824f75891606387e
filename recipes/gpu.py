"""Deciding whether the job gets a GPU, and proving that the framework can use it."""

import re

from cloudtrain.errors import CloudtrainError
from cloudtrain.recipes.probe import script_text
from cloudtrain.recipes.site import Site
from cloudtrain.recipes.stacks import Stack

_OR_CPU = "or set `machine.gpu: none` to train on the CPU."


def choose(site: Site, model: str, number: int) -> list[str]:
    """The GPUs to train on; none means the CPU."""
    facts, host = site.facts, site.host.name
    if model == "none":
        return []
    if not facts.gpus and facts.has_nvidia_hardware:
        said = f" ({facts.driver_error.splitlines()[0]})" if facts.driver_error else ""
        raise CloudtrainError(
            f"{host} has an NVIDIA GPU, but no working driver{said}. Install one, {_OR_CPU}"
        )
    if model == "auto" and number == 1:
        return facts.gpus
    words = set(_words(model)) - {"AUTO", "ANY"}
    if sum(words <= set(_words(name)) for name in facts.gpus) < number:
        raise CloudtrainError(
            f"The config asks for {number} x {model} GPU, but {host} has "
            f"{', '.join(facts.gpus) or 'no NVIDIA GPU'}. Choose another machine, {_OR_CPU}"
        )
    return facts.gpus


def check(site: Site, execute: list[str], stack: Stack, *, gpu: bool) -> None:
    if stack.check:
        with site.console.working(f"Checking {stack.name} on the {'GPU' if gpu else 'CPU'}"):
            site.must(
                [*execute, "python", "-I", "-c", script_text(stack.check), "gpu" if gpu else "cpu"],
                f"{stack.name} does not work on {site.host.name}. If `requirements` or `setup` "
                "replaced one of its packages, undo that; else pin another version with `stack`"
                + (f", {_OR_CPU}" if gpu else "."),
            )


def _words(name: str) -> list[str]:
    return re.findall(r"[A-Z0-9]+", re.sub(r"(RTX|GTX)(?=\d)", r"\1 ", name.upper()))
