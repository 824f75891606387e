"""The CUDA and cuDNN libraries that a TensorFlow loads, and what to do about each it can't."""

from cloudtrain.doctor import advice, wheel
from cloudtrain.recipes.compatibility import Version, dotted, parse_version
from cloudtrain.recipes.survey import About, Library

_NAMES = ("cudart", "cublas", "cufft", "cusolver", "cusparse")
# The number in each one's file name, from the CUDA on the left onwards.
_NUMBERS: dict[Version, str] = {
    (9, 0): "9.0 9.0 9.0 9.0 9.0",
    (10, 0): "10.0 10.0 10.0 10.0 10.0",
    (10, 1): "10.1 10 10 10 10",
    (11, 0): "11.0 11 10 10 11",
    (11, 1): "11.0 11 10 11 11",
    (12, 0): "12 12 11 11 12",
    (13, 0): "13 13 12 12 12",
}


def file_names(about: About) -> list[str]:
    """cuDNN's comes last. None at all if the versions are unknown."""
    cuda, cudnn = wheel.built_with(about)
    rows = [numbers for first, numbers in _NUMBERS.items() if first <= cuda]
    if not (rows and cudnn):
        return []
    pairs = [*zip(_NAMES, rows[-1].split(), strict=True), ("cudnn", str(cudnn[0]))]
    if about.system == "win32":
        return [f"{name}64_{number.replace('.', '')}.dll" for name, number in pairs]
    return [f"lib{name}.so.{number}" for name, number in pairs]


def installed(about: About, package: str, fallback: Version) -> str:
    """The version of NVIDIA's wheel, if that is where the library comes from."""
    cuda, _ = wheel.built_with(about)
    version = about.packages.get(f"nvidia-{package}-cu{cuda[0]}", "")
    return dotted(parse_version(version)[:2] or fallback[:1])


def problem(about: About, libraries: list[Library]) -> advice.Problem | None:
    absent = [each for each in libraries if each.error and not each.folders]
    unfound = [each for each in libraries if each.error and each.folders]
    found, fixes = [], []
    if absent:
        others = ", ".join(name for each in absent for name in each.others)
        found += [f"missing: {_names(absent)}" + (f" (there is only {others})" if others else "")]
        fixes += [_install(about)]
    # The loader names the file that is at fault, which may be one that this library needs.
    broken = [e for e in unfound if about.system != "win32" and not e.error.startswith(e.name)]
    if broken:
        found += [f"{broken[0].name} does not load: {broken[0].error}"]
        fixes += [] if absent else [f"Uninstall it. {_install(about)}"]
    if hidden := [each for each in unfound if each not in broken]:
        found += [f"installed, but not where TensorFlow looks: {_names(hidden)}"]
        folders = list(dict.fromkeys(each.folders[0] for each in hidden))
        if about.system == "win32":
            fixes += [f"Add {';'.join(folders)} to PATH."]
        else:
            fixes += [f'Run `export LD_LIBRARY_PATH="{":".join(folders)}:$LD_LIBRARY_PATH"`.']
    return advice.Problem("; ".join(found), " ".join(fixes)) if found else None


def _names(libraries: list[Library]) -> str:
    return ", ".join(each.name for each in libraries)


def _install(about: About) -> str:
    # The extra of 2.14 no longer resolves, and older ones have none.
    if about.system == "linux" and parse_version(about.version) >= (2, 15):
        return f"Run {advice.tensorflow_install(about.version)}."
    cuda, cudnn = map(dotted, wheel.built_with(about))
    return f"Install them: `conda install -c conda-forge cudatoolkit={cuda} cudnn={cudnn}`."
