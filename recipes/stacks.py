"""From `stack`, `python`, the requirements and the GPU to the exact software to install."""

import re
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import NamedTuple

from cloudtrain.basics.spelling import nearest
from cloudtrain.recipes.compatibility import (
    TABLE,
    Architecture,
    Framework,
    Release,
    StackRow,
    Version,
    parse_version,
    span,
)
from cloudtrain.recipes.stack_refusal import StackError, alternatives, obstacle, quoted, refusal
from cloudtrain.records.needs import Demand

_ANY_PYTHON: tuple[Version, Version] = ((3, 7), (3, 14))


class Target(NamedTuple):
    """The GPU that a stack must run on."""

    architecture: Architecture
    driver: int  # its branch


@dataclass(frozen=True)
class Spec:
    """What `stack` says: NAME, NAME==VERSION, and for the Object Detection API `@ SOURCE`."""

    name: str
    version: str = ""
    source: str = ""

    @property
    def row(self) -> StackRow:
        return TABLE.stacks[self.name]

    @property
    def framework(self) -> Framework | None:
        return TABLE.frameworks.get(self.row.framework)

    def __str__(self) -> str:
        pin = f"=={self.version}" if self.version else ""
        return self.name + pin + (f" @ {self.source}" if self.source else "")


@dataclass(frozen=True)
class Stack:
    spec: Spec
    pythons: tuple[Version, Version]
    version: str = ""  # of the framework; empty if we install none
    release: Release | None = None  # with it, the CUDA libraries are installed
    interpreter: str | None = None  # the host's own, whose packages are used as they are
    wanted: list[str] = field(default_factory=list)  # what requirements must agree with
    pins: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # packages that would overwrite ours

    @property
    def label(self) -> str:
        framework, release = self.spec.framework, self.release
        if self.interpreter or not framework:
            return f"an environment on {self.interpreter or 'Python'}"
        if not self.version:
            return f"an environment for your own build of {framework.title}"
        api = "the Object Detection API on " if self.spec.row.detection else ""
        cuda = f" with CUDA {release.cuda} and cuDNN {release.cudnn}" if release else ""
        return f"{api}{framework.title} {self.version}{cuda}"


def parse_stack(text: str) -> Spec:
    """Raises ValueError."""
    head, _, source = (part.strip() for part in text.partition("@"))
    name, pinned, version = head.replace(" ", "").lower().partition("==")
    if name not in TABLE.stacks:
        raise ValueError(f"`{name}` is not known. {nearest(name, TABLE.stacks)}")
    spec = Spec(name, version, source)
    if source and not spec.row.detection:
        raise ValueError("only the Object Detection API takes `@ SOURCE`. Remove it.")
    # 2.14 means the 2.14.1 that we have tried.
    locked = [each for each in spec.row.versions if is_within(each, version)]
    if not pinned or locked:
        return replace(spec, version=locked[0] if pinned else "")
    if not (framework := spec.framework):
        raise ValueError(f"`{name}` has no version. Remove it.")
    well_formed = re.fullmatch(r"\d+\.\d+(\.\d+)?", version)
    if spec.row.any_version and well_formed and framework.release(version):
        return spec
    raise ValueError(f"there is no such version. {alternatives(spec, framework, None)}")


def is_within(version: str, series: str) -> bool:
    return f"{version.partition('+')[0]}.".startswith(f"{series}.")


def choose_stack(
    spec: Spec, python: str | None, target: Target | None, demand: Demand | None = None
) -> Stack:
    """Raises StackError, with the versions that can work, if the project's can't."""
    if python and not python[0].isdigit():
        return Stack(spec, _ANY_PYTHON, interpreter=python, wanted=["pip"])
    asked = parse_version(python or "")[:2]
    if not (framework := spec.framework) or (demand and demand.own_build):
        return _without_a_framework(spec, asked, target, demand)

    versions = demand.versions if demand else [spec.version] if spec.version else spec.row.versions
    releases = {version: release for version in versions if (release := framework.release(version))}
    usable = {v: r for v, r in releases.items() if not obstacle(r, target)}
    if not usable:
        raise refusal(spec, framework, releases, target, demand)
    for version, release in usable.items():
        if not asked or release.pythons[0] <= asked <= release.pythons[1]:
            stack = Stack(spec, (asked, asked) if asked else release.pythons, version)
            return _with_packages(stack, framework, release, demand, gpu=target is not None)
    version, release = next(iter(usable.items()))
    runs = f"{framework.title} {version} runs on Python {span(release.pythons)}"
    raise StackError("python", f"{runs}. Change or remove `python`.")


def lock_text(name: str) -> str:
    return (files("cloudtrain.recipes") / "locks" / name).read_text("utf-8")


def _without_a_framework(
    spec: Spec, asked: Version, target: Target | None, demand: Demand | None
) -> Stack:
    if asked and not _ANY_PYTHON[0] <= asked <= _ANY_PYTHON[1]:
        raise StackError("python", "we install Python 3.7 to 3.14. Choose one of those.")
    pythons, wanted = _ANY_PYTHON, ["pip"]
    if demand and spec.framework:
        if target and demand.cpu_only:
            raise StackError(
                "requirements",
                f"{quoted(demand)} is a build for the CPU alone, and the machine has a GPU. "
                "Ask for the plain package, or set `machine.gpu: none`.",
            )
        known = filter(None, map(spec.framework.release, demand.versions))
        pythons = next(known, spec.framework.releases[0]).pythons
        wanted.append("numpy")  # for the check
    return Stack(spec, (asked, asked) if asked else pythons, wanted=wanted)


def _with_packages(
    stack: Stack, framework: Framework, release: Release, demand: Demand | None, *, gpu: bool
) -> Stack:
    row, version, package = stack.spec.row, stack.version, framework.packages[0]
    if version in row.versions:
        wanted, pins = (_lines(f"{row.lock}-{version}.{end}") for end in ("in", "txt"))
    else:
        exact = version if version.count(".") == 2 else f"{version}.*"
        wanted, pins = [f"{package}=={exact}", *framework.beside, "pip", *release.keep], []
        # So that the first install takes the very version that the requirements will want.
        wanted += demand.wanted if demand else []
    if gpu and (chosen := release.gpu_package):
        wanted, pins = (
            [re.sub(f"^{package}(?=[=<>~!])", chosen, x) for x in y] for y in (wanted, pins)
        )
        package = chosen.partition("[")[0]
    if gpu and release.cuda_lock:
        wanted += _lines(f"{release.cuda_lock}.in")
        pins += _lines(f"{release.cuda_lock}.txt") if pins else []
    others = [each for each in framework.packages if each != package]
    return replace(
        stack, release=release if gpu else None, wanted=wanted, pins=pins, left_out=others
    )


def _lines(name: str) -> list[str]:
    return [line for line in lock_text(name).splitlines() if line and line[0] != "#"]
