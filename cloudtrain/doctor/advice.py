"""What is each framework's own: how it is installed, and how it comes to be on the CPU."""

from typing import NamedTuple

from cloudtrain.recipes.compatibility import parse_version
from cloudtrain.recipes.survey import About


class Problem(NamedTuple):
    found: str
    fix: str


def tensorflow_install(version: str = "") -> str:
    return f'`python -m pip install "tensorflow[and-cuda]{f"=={version}" if version else ""}"`'


def how_to_install(about: About, *, gpu: bool) -> str:
    framework = about.framework
    for_gpus = (each.gpu_package for each in framework.releases if each.gpu_package)
    package = framework.packages[0]
    if gpu and about.system == "linux":
        if about.module == "tensorflow":
            return tensorflow_install()
        package = next(for_gpus, package)
    quoted = f'"{package}"' if "[" in package else package
    return f"`python -m pip install {quoted}`"


def when_it_sees_no_gpu(about: About, error: str) -> str:
    if error.startswith("JAX_PLATFORM"):
        return f"Unset {error.partition('=')[0]}."
    usual = f"In a new environment, run {how_to_install(about, gpu=True)}."
    return about.framework.says_why or usual


def when_a_convolution_fails(about: About, said: str) -> str | None:
    if "no kernel image" in said.lower() or "NoKernelImage" in said:
        return f"This {about.framework.title} has no code for the GPU. Install a build that has."
    if "dnn" not in said.lower() and "dynamic library" not in said:
        return None
    if about.module == "paddle":
        return (
            f"Run `conda install -c conda-forge cudnn cuda-version={about.cuda}`, with CUDA's "
            "own libraries if they are missing too, and put that lib folder on LD_LIBRARY_PATH."
        )
    return (
        f"In a new environment, run {how_to_install(about, gpu=True)} to get the cuDNN that suits "
        "it, and take any other off LD_LIBRARY_PATH."
    )


def cpu_only(about: About) -> Problem | None:
    """Why this build can't use an NVIDIA GPU."""
    if about.module == "tensorflow":
        return _tensorflow_on_the_cpu(about)
    if about.system == "darwin":
        # PyTorch uses Apple's GPU, as `mps`.
        if about.module == "torch" and about.arch == "arm64":
            return None
        return Problem("CPU-only: macOS has no CUDA", "To rent a GPU, run `cloudtrain init`.")
    if about.module == "jax":
        return _jax_on_the_cpu(about)
    if about.for_cuda is not False or about.for_rocm:
        return None
    install = f"run {how_to_install(about, gpu=True)}"
    # PyPI's PyTorch has CUDA only on Linux.
    if (about.module, about.system, about.arch) != ("torch", "linux", "x86_64"):
        install = about.framework.cuda_build or install
    remove = f"`python -m pip uninstall {' '.join(about.wheels or about.framework.packages)}`"
    return Problem("CPU-only: it is built without CUDA", f"Run {remove}, then {install}.")


def _jax_on_the_cpu(about: About) -> Problem | None:
    if about.system == "win32":
        fix = "Install WSL2 (`wsl --install`), and in it `jax[cuda12]`."
        return Problem("CPU-only: JAX has no CUDA on native Windows", fix)
    pin = f"=={about.version}" if about.version else ""
    fix = f'Run `python -m pip install "jax[cuda{about.cuda or 12}]{pin}"`.'
    if not (about.for_cuda or about.for_rocm):
        return Problem("CPU-only: it has no CUDA plugin", fix)
    plugin, jaxlib = map(about.packages.get, (f"jax-cuda{about.cuda}-plugin", "jaxlib"))
    if plugin and plugin != jaxlib:
        return Problem(f"CPU-only: its CUDA plugin is {plugin}, but jaxlib is {jaxlib}", fix)
    return None


def _tensorflow_on_the_cpu(about: About) -> Problem | None:
    if about.system == "darwin":
        if "tensorflow-metal" in about.packages:
            return None
        fix = "Apple's `tensorflow-metal` plugin uses a Mac's GPU. Or rent one: `cloudtrain init`."
        return Problem("CPU-only: TensorFlow has no CUDA on macOS", fix)
    if about.for_cuda or about.for_rocm:
        return None
    if about.system == "win32" and parse_version(about.version) >= (2, 11):
        fix = f"Install WSL2 (`wsl --install`), and in it run {tensorflow_install()}."
        return Problem("CPU-only: on native Windows, 2.10 was the last with GPU support", fix)
    if about.arch in ("aarch64", "arm64"):
        fix = "Use NVIDIA's own build for this machine (JetPack or NGC), or an x86 machine."
        return Problem(f"CPU-only: the {about.arch} wheel is built without CUDA", fix)
    if about.for_cuda is None and "tensorflow-cpu" not in about.packages:
        return None
    install = "`python -m pip install tensorflow==2.10.1`"
    remove = f"`python -m pip uninstall {' '.join(about.wheels) or 'tensorflow'}`"
    fix = f"Run {remove}, then {install if about.system == 'win32' else tensorflow_install()}."
    return Problem("CPU-only: it is built without CUDA", fix)
