"""From `stack`, `python` and the GPU to the exact software to install."""

import re
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import NamedTuple

from cloudtrain.recipes.compatibility import (
    TABLE,
    Architecture,
    Release,
    StackRow,
    Version,
    dotted,
    parse_version,
)
from cloudtrain.spelling import nearest

_ANY_PYTHON = ((3, 7), (3, 14))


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

    def __str__(self) -> str:
        pin = f"=={self.version}" if self.version else ""
        return self.name + pin + (f" @ {self.source}" if self.source else "")


@dataclass(frozen=True)
class Stack:
    spec: Spec
    pythons: tuple[Version, Version]
    version: str = ""  # of TensorFlow; empty if we install none
    release: Release | None = None  # with it, the CUDA libraries are installed
    interpreter: str | None = None  # the host's own, whose packages are used as they are
    wanted: list[str] = field(default_factory=list)  # what requirements must agree with
    pins: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        if self.interpreter or not self.version:
            return f"an environment on {self.interpreter or 'Python'}"
        api = "the Object Detection API on " if self.spec.row.detection else ""
        cuda = (
            f" with CUDA {self.release.cuda} and cuDNN {self.release.cudnn}" if self.release else ""
        )
        return f"{api}TensorFlow {self.version}{cuda}"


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
    locked = [each for each in spec.row.versions if f"{each}.".startswith(f"{version}.")]
    if not pinned or locked:
        return replace(spec, version=locked[0] if pinned else "")
    if (
        spec.row.any_version
        and re.fullmatch(r"\d+\.\d+(\.\d+)?", version)
        and TABLE.release(version)
    ):
        return spec
    raise ValueError(f"there is no such version. {_choices(spec, TABLE.releases)}")


def choose_stack(spec: Spec, python: str | None, target: Target | None) -> Stack:
    """Raises ValueError, with the versions that can work, if the config's can't."""
    if python and not python[0].isdigit():
        return Stack(spec, _ANY_PYTHON, interpreter=python, wanted=["pip"])
    asked = parse_version(python or "")[:2]
    if not spec.row.versions:
        if asked and not _ANY_PYTHON[0] <= asked <= _ANY_PYTHON[1]:
            raise ValueError("we install Python 3.7 to 3.14. Choose one of those.")
        return Stack(spec, (asked, asked) if asked else _ANY_PYTHON, wanted=["pip"])

    versions = [spec.version] if spec.version else spec.row.versions
    releases = {version: release for version in versions if (release := TABLE.release(version))}
    usable = {v: r for v, r in releases.items() if not _obstacle(r, target)}
    if not usable:
        version, release = [*releases.items()][-1]
        others = [each for each in TABLE.releases if not _obstacle(each, target)]
        raise ValueError(
            f"TensorFlow {version} {_obstacle(release, target)}. {_choices(spec, others)}"
        )
    for version, release in usable.items():
        if not asked or release.pythons[0] <= asked <= release.pythons[1]:
            pythons = (asked, asked) if asked else release.pythons
            return _stack(spec, version, release, pythons, gpu=target is not None)
    version, release = next(iter(usable.items()))
    span = " to ".join(dict.fromkeys(map(dotted, release.pythons)))
    raise ValueError(f"TensorFlow {version} runs on Python {span}. Change or remove `python`.")


def lock_text(name: str) -> str:
    return (files("cloudtrain.recipes") / "locks" / name).read_text("utf-8")


def _stack(
    spec: Spec, version: str, release: Release, pythons: tuple[Version, Version], *, gpu: bool
) -> Stack:
    if version in spec.row.versions:
        wanted, pins = (_lines(f"{spec.row.lock}-{version}.{end}") for end in ("in", "txt"))
    else:
        exact = version if version.count(".") == 2 else f"{version}.*"
        wanted, pins = [f"tensorflow=={exact}", "tensorboard", "pip", release.keep], []
    if gpu:
        package = release.gpu_package
        if not (release.cuda_lock or release.conda):
            package += "[and-cuda]"
        wanted, pins = (
            [re.sub("^tensorflow==", f"{package}==", x) for x in y] for y in (wanted, pins)
        )
        if release.cuda_lock:
            wanted += _lines(f"{release.cuda_lock}.in")
            pins += _lines(f"{release.cuda_lock}.txt")
    return Stack(spec, pythons, version, release if gpu else None, wanted=wanted, pins=pins)


def _lines(name: str) -> list[str]:
    return [line for line in lock_text(name).splitlines() if line and line[0] != "#"]


def _obstacle(release: Release, target: Target | None) -> str | None:
    if target and not release.runs_on(target.architecture):
        return f"can't use this GPU ({target.architecture.name})"
    if target and target.driver < release.oldest_driver:
        return f"needs driver {release.oldest_driver} or newer, and this is {target.driver}"
    return None


def _choices(spec: Spec, releases: list[Release]) -> str:
    """The stacks of the same kind that these releases allow."""
    names = [
        f"`{name}=={version}`"
        for name, row in TABLE.stacks.items()
        for version in row.versions
        if row.lock == spec.row.lock and TABLE.release(version) in releases
    ]
    if not names:
        return "No version can: choose another machine, or set `machine.gpu: none`."
    spans = (" to ".join(dict.fromkeys(map(dotted, r.series))) for r in reversed(releases))
    others = f" TensorFlow {', '.join(spans)} can be pinned." if spec.row.any_version else ""
    return f"Use {' or '.join(names)}.{others}"
