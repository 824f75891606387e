"""The software stacks that `stack` can name."""

import re
from dataclasses import dataclass

from cloudtrain.recipes.probe import parse_version
from cloudtrain.recipes.python import Versions

STACKS = ("none", "tensorflow")

_TENSORFLOW = "2.22.1"
# From each TensorFlow version on: its Pythons, and what keeps it importable.
# Source: TensorFlow's "Tested build configurations", and its wheels' metadata.
_TENSORFLOW_NEEDS = {
    (2, 14): (Versions((3, 9), (3, 11)), "numpy<2"),
    (2, 16): (Versions((3, 9), (3, 12)), "numpy<2.6"),
    (2, 20): (Versions((3, 11), (3, 13)), "numpy<2.6"),
}


@dataclass(frozen=True)
class Stack:
    name: str  # an environment made under another name is rebuilt
    pythons: Versions
    packages: tuple[str, ...]  # what the project's requirements must agree with
    lock: str | None = None  # every version that we tried, in locks/
    check: str | None = None  # a real operation, in scripts/
    shares_host_packages: bool = False


def find_stack(spec: str, *, gpu: bool = False) -> Stack:
    """Raises ValueError for a version that we can't install."""
    name, pinned, version = spec.partition("==")
    if name == "none":
        if pinned:
            raise ValueError("`none` has no versions. Remove the pin.")
        return Stack("none", Versions((3, 8), (3, 99)), ("pip",), shares_host_packages=True)

    version = version if pinned else _TENSORFLOW
    known = [needs for since, needs in _TENSORFLOW_NEEDS.items() if parse_version(version) >= since]
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", version) or not known:
        raise ValueError(f"give a version from 2.14 on, such as `tensorflow=={_TENSORFLOW}`.")
    pythons, numpy = known[-1]
    flavour = "-cuda" if gpu else ""
    pin = version if version.count(".") == 2 else f"{version}.*"
    return Stack(
        name=f"tensorflow-{version}{flavour}",
        pythons=pythons,
        packages=(f"tensorflow{'[and-cuda]' if gpu else ''}=={pin}", "tensorboard", numpy, "pip"),
        lock=f"tensorflow{flavour}.txt" if version == _TENSORFLOW else None,
        check="check_tensorflow.py",
    )
