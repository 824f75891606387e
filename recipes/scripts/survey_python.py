"""Run by any Python from 3.7, on any system:
about MODULE... | libraries FOLDER NAME... | devices PROBE

Prints a mark and a line of JSON. Only `devices` imports a framework: see check_framework.py.
"""

import ctypes
import glob
import importlib.util
import json
import os
import platform
import re
import runpy
import struct
import sys
import types
from typing import Any, Dict, List

MARK = "<cloudtrain-survey>"


def below(folder: str, pattern: str) -> List[str]:
    return sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))


def required(folder: str, package: str) -> str:
    """The version that TensorFlow's `and-cuda` extra asks for. From 2.22 nothing else tells."""
    for file in below(os.path.dirname(folder), "t*-info/METADATA") if folder else ():
        if os.path.basename(os.path.dirname(file)).startswith(("tensorflow-", "tf_nightly-")):
            with open(file, encoding="utf-8", errors="replace") as text:
                match = re.search(
                    rf"Requires-Dist: nvidia-{package}.*?[>=]=(\d+\.\d+)", text.read()
                )
            return match.group(1) if match else ""
    return ""


def tensorflow_build(folder: str, packages: Dict[str, str]) -> Dict[str, Any]:
    build: Dict[str, Any] = {}
    # Before 2.2 the code lay in a package beside it.
    for each in (folder, folder + "_core"):
        for file in below(each, "python/platform/build_info.py"):
            names = runpy.run_path(file)
            folder, build = each, names.get("build_info", names)
    cuda, cudnn = (
        build.get(f"{x}_version") or build.get(f"{x}_version_number") for x in ("cuda", "cudnn")
    )
    return {
        "folder": folder,
        "for_cuda": build.get("is_cuda_build", "cuda_version_number" in build or None),
        "for_rocm": bool(build.get("is_rocm_build")),
        "cuda": str(cuda or required(folder, "cuda-runtime")),
        "cudnn": str(cudnn or required(folder, "cudnn")),
    }


def jax_build(folder: str, packages: Dict[str, str]) -> Dict[str, Any]:
    # Once a part of jaxlib, CUDA is now a plugin.
    said = " ".join([*(name for name in packages if "jax" in name), packages.get("jaxlib", "")])
    cuda = re.search(r"cuda(\d+)", said)
    return {"for_cuda": bool(cuda), "for_rocm": "rocm" in said, "cuda": cuda[1] if cuda else ""}


def stated_build(folder: str, packages: Dict[str, str]) -> Dict[str, Any]:
    """From a `version` module, as PyTorch and Paddle have it."""
    for file in below(folder, "version.py") + below(folder, "version/__init__.py"):
        with open(file, encoding="utf-8", errors="replace") as text:
            pattern = r"^(cuda|hip)(?:_version)?\b.*= *['\"](\d+\.\d+)"
            said = dict(re.findall(pattern, text.read(), re.M))
        return {"for_cuda": "cuda" in said, "for_rocm": "hip" in said, "cuda": said.get("cuda", "")}
    return {}


def about(*modules: str) -> Dict[str, Any]:
    """Of the Python, and of the first of these frameworks that it has."""
    packages = {}
    for folder in reversed(sys.path):
        for path in below(folder, "*-info"):
            name, _, version = os.path.basename(path).rpartition(".")[0].partition("-")
            packages[name.lower().replace("_", "-")] = version.partition("-")[0]
    specs = {module: importlib.util.find_spec(module) for module in modules}
    # An uninstall can leave an empty folder, which has a spec but no origin.
    folders = {name: os.path.dirname(s.origin) for name, s in specs.items() if s and s.origin}
    module, folder = next(iter(folders.items()), (modules[0], ""))
    build = {"tensorflow": tensorflow_build, "jax": jax_build}.get(module, stated_build)
    return {
        "python": platform.python_version(),
        "executable": sys.executable,
        "system": sys.platform,
        "arch": platform.machine().lower(),
        "visible": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "packages": packages,
        "modules": list(folders),
        "module": module,
        "folder": folder,
        **(build(folder, packages) if folder else {}),
    }


def run_path(library: str) -> List[str]:
    """The folders that a 64-bit ELF library searches by itself."""
    with open(library, "rb") as file:

        def read(offset: int, form: str) -> Any:
            file.seek(offset)
            return struct.unpack(form, file.read(struct.calcsize(form)))

        (start,), (size, count) = read(0x28, "<Q"), read(0x3A, "<HH")
        sections = [read(start + size * n, "<4xI16xQQI") for n in range(count)]
        for kind, offset, length, strings in sections:
            for entry in range(offset, offset + length, 16) if kind == 6 else ():  # SHT_DYNAMIC
                tag, value = read(entry, "<qQ")
                if tag in (15, 29):  # DT_RPATH, DT_RUNPATH
                    file.seek(sections[strings][1] + value)
                    text = os.fsdecode(file.read(1 << 18).partition(b"\0")[0])
                    return text.replace("$ORIGIN", os.path.dirname(library)).split(":")
    return []


def searched_by(tensorflow: str) -> List[str]:
    if sys.platform == "win32":
        return os.get_exec_path()
    try:
        return run_path(below(tensorflow, "libtensorflow_framework.so.?")[0])
    except (OSError, IndexError, ValueError, struct.error):
        return []


def usual_folders() -> List[str]:
    prefixes = [sys.prefix, *map(os.environ.get, ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"))]
    toolkits = os.path.join(os.environ.get("PROGRAMFILES", "/"), "NVIDIA GPU Computing Toolkit")
    prefixes += below("/usr/local", "cuda*") + below("/opt", "cuda*") + below(toolkits, "CUDA/*")
    prefixes += [path for folder in sys.path for path in below(folder, "nvidia/*")]
    ends = ("lib", "lib64", "bin", os.path.join("Library", "bin"))
    return [os.path.join(prefix, end) for prefix in prefixes if prefix for end in ends] + [
        *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")),
        *below("/usr/lib", "*-linux-gnu"),
    ]


def libraries(tensorflow: str, *names: str) -> List[Dict[str, Any]]:
    searched, usual, found = searched_by(tensorflow), usual_folders(), []
    for name in names:
        error = ""
        for path in [name, *(path for each in searched for path in below(each, name))]:
            try:
                ctypes.CDLL(path)
            except OSError as failure:
                error = str(failure)
            else:
                error = ""
                break
        stem = re.sub(r"(\.so\.|64_).*", r"\1", name)
        kin = [path for folder in usual for path in below(folder, stem + "*")]
        others = {re.sub(r"(\.so\.\d+).*", r"\1", os.path.basename(path)) for path in kin}
        folders = [os.path.dirname(path) for path in kin if os.path.basename(path) == name]
        found.append({"name": name, "error": error, "folders": folders, "others": sorted(others)})
    return found


def devices(probe: str) -> Dict[str, Any]:
    framework: Any = types.ModuleType("framework")
    exec(probe, vars(framework))
    try:
        gpus = len(framework.gpus())
        error = "" if gpus else framework.why_no_gpu()
    except Exception as failure:  # each framework has errors of its own
        gpus, error = 0, str(failure)
    return {"version": framework.VERSION, "gpus": gpus, "error": error}


if __name__ == "__main__":
    questions: Dict[str, Any] = {"about": about, "libraries": libraries, "devices": devices}
    print("\n" + MARK + json.dumps(questions[sys.argv[1]](*sys.argv[2:])), flush=True)
