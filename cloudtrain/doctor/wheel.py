"""Whether a TensorFlow can use a GPU at all, and this GPU with this driver."""

from collections.abc import Iterator
from typing import NamedTuple

from cloudtrain.doctor import hardware
from cloudtrain.doctor.survey import About
from cloudtrain.recipes.compatibility import TABLE, Architecture, Version, dotted, parse_version
from cloudtrain.recipes.probe import Facts

# For releases that the table lacks: each CUDA's oldest driver, from the table's own source.
_OLDEST_DRIVER = {9: 384, 10: 410, 11: 450, 12: 525, 13: 580}
_TENSORFLOW = TABLE.frameworks["tensorflow"]


class Problem(NamedTuple):
    found: str
    fix: str


def pip_install(version: str = "") -> str:
    return f'`python -m pip install "tensorflow[and-cuda]{f"=={version}" if version else ""}"`'


def how_to_install(about: About, *, gpu: bool) -> str:
    return (
        pip_install() if gpu and about.system == "linux" else "`python -m pip install tensorflow`"
    )


def built_with(about: About) -> tuple[Version, Version]:
    """Its CUDA and cuDNN; empty where unknown."""
    release = _TENSORFLOW.release(about.version)
    # Windows writes 11.2 as 64_112.
    cuda, cudnn = about.cuda.removeprefix("64_"), about.cudnn.removeprefix("64_")
    cuda = f"{cuda[:2]}.{cuda[2:]}" if cuda.isdecimal() else cuda
    if release:
        cuda, cudnn = cuda or release.cuda, cudnn or release.cudnn
    return parse_version(cuda)[:2], parse_version(cudnn)[:1]


def cpu_only(about: About) -> Problem | None:
    if about.system == "darwin":
        if "tensorflow-metal" in about.packages:
            return None
        fix = "Apple's `tensorflow-metal` plugin uses a Mac's GPU. Or rent one: `cloudtrain init`."
        return Problem("CPU-only: TensorFlow has no CUDA on macOS", fix)
    if about.for_cuda or about.for_rocm:
        return None
    if about.system == "win32" and parse_version(about.version) >= (2, 11):
        fix = f"Install WSL2 (`wsl --install`), and in it run {pip_install()}."
        return Problem("CPU-only: on native Windows, 2.10 was the last with GPU support", fix)
    if about.arch in ("aarch64", "arm64"):
        fix = "Use NVIDIA's own build for this machine (JetPack or NGC), or an x86 machine."
        return Problem(f"CPU-only: the {about.arch} wheel is built without CUDA", fix)
    if about.for_cuda is None and "tensorflow-cpu" not in about.packages:
        return None
    install = "`python -m pip install tensorflow==2.10.1`"
    remove = f"`python -m pip uninstall {' '.join(about.wheels) or 'tensorflow'}`"
    fix = f"Run {remove}, then {install if about.system == 'win32' else pip_install()}."
    return Problem("CPU-only: it is built without CUDA", fix)


def obstacles(about: About, facts: Facts) -> Iterator[Problem]:
    release, (cuda, _) = _TENSORFLOW.release(about.version), built_with(about)
    kinds, driver = hardware.architectures(facts), facts.cards[0].driver if facts.cards else 0
    name = f"TensorFlow {about.version}"
    if release and kinds and not any(map(release.runs_on, kinds)):
        fix = _another_version(kinds[0], driver) or "No version is. Rent a GPU: `cloudtrain init`."
        yield Problem(f"{name} is not built for this GPU ({kinds[0].name})", fix)
        return
    oldest = release.oldest_driver if release else _OLDEST_DRIVER.get(cuda[0] if cuda else 0, 0)
    if 0 < driver < oldest:
        fix = f"Install NVIDIA driver {max([oldest, *(k.driver for k in kinds)])} and restart."
        if kinds and (older := _another_version(kinds[0], driver)):
            fix += f" Or keep the driver. {older}"
        yield Problem(f"driver {driver} is too old: {name} needs {oldest} or newer", fix)


def _another_version(architecture: Architecture, driver: int) -> str | None:
    for release in _TENSORFLOW.releases:
        if release.runs_on(architecture) and not 0 < driver < release.oldest_driver:
            series, pythons = dotted(release.series[1]), " to ".join(map(dotted, release.pythons))
            return f"Install TensorFlow {series}, on Python {pythons}."
    return None
