"""Deciding what the job trains on, and proving that it can."""

from dataclasses import dataclass, field

from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts.base import Host
from cloudtrain.recipes.compatibility import TABLE, is_model
from cloudtrain.recipes.detection import LAUNCHER
from cloudtrain.recipes.probe import Facts, counted, script_text
from cloudtrain.recipes.site import Site
from cloudtrain.recipes.stacks import Stack, Target

OR_CPU = "or set `machine.gpu: none` to train on the CPU."


@dataclass
class Choice:
    words: str  # to follow "trains on"
    names: list[str] = field(default_factory=list)
    target: Target | None = None  # None for the CPU
    needs_driver: bool = False


def choose(facts: Facts, model: str, number: int) -> Choice:
    if model == "none":
        return Choice("the CPU")
    names = [card.name for card in facts.cards]
    fitting = [name for name in names if model in ("auto", "any") or is_model(model, name)]
    if len(fitting if names else facts.nvidia_devices) < number:
        if facts.driver_error and facts.nvidia_device_files:
            raise CloudtrainError(
                f"The NVIDIA driver of {facts.host} is broken ({facts.driver_error}). "
                f"Restart the machine, {OR_CPU}"
            )
        other = facts.other_vendors
        has = ", ".join(names) or (
            f"only an {other} GPU, which CUDA and our stacks can't use"
            if other
            else "no NVIDIA GPU"
        )
        if model == "auto" and number == 1:
            return Choice(f"the CPU, since it has {has}")
        raise CloudtrainError(
            f"The config asks for {number} x {model} GPU, but {facts.host} has {has}. "
            f"Choose another machine, {OR_CPU}"
        )

    # The software must suit the oldest card, but a display card too old for any is passed over.
    known = sorted(facts.architectures, key=lambda each: each.capability)
    releases = [each for framework in TABLE.frameworks.values() for each in framework.releases]
    usable = [each for each in known if any(release.runs_on(each) for release in releases)]
    if not known or not known[-1].driver:
        raise CloudtrainError(
            f"The NVIDIA GPU of {facts.host} is too old for CUDA 10, or unknown to us. "
            f"Choose another machine, {OR_CPU}"
        )
    architecture = (usable or known[-1:])[0]
    if names:
        return Choice(counted(names), names, Target(architecture, facts.cards[0].driver))
    target = Target(architecture, architecture.driver)
    return Choice(f"its {architecture.name} GPU", [], target, needs_driver=True)


def check(site: Site, execute: list[str], stack: Stack, *, gpu: bool) -> None:
    """A real convolution on each GPU: through the framework, or else the driver alone."""
    framework, processor = stack.spec.framework, "gpu" if gpu else "cpu"
    if framework:
        what, script = framework.title, "check_framework.py"
        arguments = [script_text(framework.probe), what, processor, stack.version]
    elif gpu:
        what, script, arguments = "the driver", "check_driver.py", [processor]
    else:
        return
    with site.console.working(f"Checking {what} on the {processor.upper()}"):
        site.must(
            [*execute, "python", "-I", "-c", script_text(script), *arguments],
            f"The check of {what} on {site.host.name} failed. Correct what it names below"
            + (f", {OR_CPU}" if gpu else "."),
        )
        if stack.spec.row.detection:
            problem = "The Object Detection API does not work. Correct what it names below."
            site.must([*execute, "python", "-m", LAUNCHER, "check"], problem)


def check_still_there(host: Host, execute: list[str]) -> None:
    """Before each job: an upgrade, a restart or an edit of `env` can hide a GPU that worked."""
    result = host.run([*execute, "python", "-I", "-c", script_text("check_driver.py"), "present"])
    if result.exit_code:
        raise CloudtrainError(
            f"The job would not get the GPU of {host.name}. Check `env` and run `cloudtrain up`, "
            f"{OR_CPU}{result.last_lines}"
        )
