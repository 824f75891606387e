"""Guessing a config from the code in a folder, with the reason for each key."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cloudtrain.recipes import requirements
from cloudtrain.recipes.compatibility import TABLE
from cloudtrain.recipes.demand import demand
from cloudtrain.recipes.requirements import Listing, package_of
from cloudtrain.recipes.stacks import Spec

_CODE = (".py", ".ipynb", ".sh")
_NOT_ITS_OWN = ("outputs", "venv", "env", "node_modules", "build")
_MOST_FILES, _MOST_BYTES = 200, 1 << 20
_KERAS_BACKENDS = {"tensorflow": "tensorflow", "torch": "pytorch", "jax": "jax"}
# A notebook's lines start inside a JSON string.
_IMPORT = re.compile(r'^[ \t"]*(?:from +(\w+)[\w.]* +import|import +([\w., ]+))', re.M)
_BACKEND = re.compile(r"""KERAS_BACKEND\W{1,12}(tensorflow|torch|jax)\b""")
_STARTS_ITS_RANKS = re.compile(r"\b(mp|multiprocessing)\.(spawn|Process)\(|\bspawn\(")
_HAS_RANKS = re.compile(
    r"\btorch\.distributed\b|from torch import .*\bdistributed\b|\binit_process_group\("
    r"|\bAccelerator\("
)


@dataclass
class Guess:
    key: str
    value: str | dict[str, str] | None  # None if the key is left out
    why: str

    def __str__(self) -> str:
        if isinstance(self.value, dict):
            shown = ", ".join(f"{name}={value}" for name, value in self.value.items())
        else:
            shown = self.value or "not set"
        return f"{self.key}: {shown}  ({self.why})"


def guess(folder: Path) -> list[Guess]:
    """Nothing if the folder has no code."""
    if detector := _detector(folder):
        return detector
    if not (code := {name: _text(folder / name) for name in _scripts(folder)[:_MOST_FILES]}):
        return []
    file, listing = _requirements(folder)
    stack = _stack(code, str(file.value), listing)
    name = str(stack.value)
    guesses = [_run(code, name), _if_known(stack, listing), file]
    keras = any("keras" in _imports(text) for text in code.values())
    if keras and name in ("pytorch", "jax") and not any(map(_BACKEND.search, code.values())):
        backend = TABLE.frameworks[name].module
        guesses.append(Guess("env", {"KERAS_BACKEND": backend}, "Keras would look for TensorFlow"))
    return guesses


def _detector(folder: Path) -> list[Guess]:
    from cloudtrain.detection import find_pipeline, is_tf1, stack_for

    if not (pipeline := find_pipeline(folder)):
        return []
    run = f"python -m cloudtrain_detection train --pipeline_config_path {shlex.quote(pipeline)}"
    old = is_tf1(folder, pipeline)
    why = f"its model is one for TensorFlow {1 if old else 2}"
    return [
        Guess("run", run, f"{pipeline} is for the Object Detection API"),
        Guess("stack", stack_for(tf1=old), why),
    ]


def _scripts(folder: Path) -> list[str]:
    """The code at the top, one folder down and in src, the likeliest training script first."""
    found = [
        path.relative_to(folder)
        for pattern in ("*", "[!.]*/*", "src/[!.]*/*")
        for path in folder.glob(pattern)
        if path.suffix in _CODE and path.is_file()
    ]

    def rank(name: str) -> tuple[bool | int, ...]:
        stem, suffix = os.path.splitext(os.path.basename(name))
        aside = stem.startswith(("test_", "_")) or stem in ("setup", "conftest")
        trains = re.search("train|fine_?tune", stem)
        return aside, suffix != ".py", stem != "train", not trains, stem != "main", len(name)

    own = (path.as_posix() for path in found if path.parts[0] not in _NOT_ITS_OWN)
    return sorted(sorted(own), key=rank)


def _text(file: Path) -> str:
    with file.open("rb") as source:
        return source.read(_MOST_BYTES).decode("utf-8-sig", errors="replace")


def _imports(text: str) -> list[str]:
    named = (one or several for one, several in _IMPORT.findall(text))
    return [package_of(part.strip().partition(".")[0]) for x in named for part in x.split(",")]


def _requirements(folder: Path) -> tuple[Guess, Listing]:
    for name in ("requirements.txt", "pyproject.toml"):
        listing = requirements.read(folder / name)
        if listing.lines or (name == "requirements.txt" and (folder / name).is_file()):
            return Guess("requirements", name, "it lists the packages"), listing
    why = "there is no requirements.txt or pyproject.toml: add one if the code needs more"
    if (folder / "pyproject.toml").is_file():
        why = "pyproject.toml has no [project] dependencies, or is not valid TOML"
    return Guess("requirements", None, why), Listing()


def _stack(code: dict[str, str], file: str, listing: Listing) -> Guess:
    for name, text in code.items():
        if backend := _BACKEND.search(text):
            return Guess("stack", _KERAS_BACKENDS[backend[1]], f"{name} makes it Keras's backend")
    script, *others = ((f"{name} imports", _imports(text)) for name, text in code.items())
    listed = (f"{file} lists", [*map(package_of, listing.lines)])
    sources = [script, listed, *others]
    for signs in (_signs(sources), _keras(sources)):
        for stack, why in signs:
            return Guess("stack", stack, why)
    return Guess("stack", "none", "the code imports no framework that we know")


def _signs(sources: list[tuple[str, list[str]]]) -> Iterator[tuple[str, str]]:
    """Stacks and why, the surest first."""
    for says, names in sources:
        # JAX comes first: its programs often load their data with one of the others.
        for stack in sorted(TABLE.frameworks, key=lambda name: (name != "jax", name)):
            framework = TABLE.frameworks[stack]
            for name in (each for each in names if each in (framework.module, *framework.packages)):
                yield stack, f"{says} {name}"
        for stack, framework in sorted(
            TABLE.frameworks.items(), key=lambda f: f[0] == "tensorflow"
        ):
            for name in (each for each in names if each in framework.built_on):
                yield stack, f"{says} {name}, which runs on {framework.title}"


def _keras(sources: list[tuple[str, list[str]]]) -> Iterator[tuple[str, str]]:
    """Keras runs on any of three, so it counts only where nothing else tells."""
    for says, names in sources:
        if "keras" in names:
            yield "tensorflow", f"{says} keras, and nothing names another backend"


def _if_known(stack: Guess, listing: Listing) -> Guess:
    asked = demand(Spec(str(stack.value)), listing, None)
    if not asked:
        return stack
    pins = " and ".join(asked.lines)
    if asked.versions or asked.own_build:
        return Guess("stack", stack.value, f"{stack.why}; the version follows {pins}")
    return Guess("stack", "none", f"{stack.why}, but no stack goes with {pins}")


def _run(code: dict[str, str], stack: str) -> Guess:
    script, text = next(iter(code.items()))
    why = "the only script" if len(code) == 1 else "the likeliest script, by its name"
    if script.endswith(".ipynb"):
        return Guess("run", "python train.py", f"save the code of {script} as train.py first")
    if script.endswith(".sh"):
        return Guess("run", f"bash {shlex.quote(script)}", why)
    # Lightning, and a script that spawns, start a process for each GPU themselves.
    by_itself = _STARTS_ITS_RANKS.search(text) or any("lightning" in x for x in _imports(text))
    if stack == "pytorch" and _HAS_RANKS.search(text) and not by_itself:
        why += "; it is written for torch.distributed, so it gets a process for each GPU"
        return Guess("run", f"torchrun {shlex.quote(script)}", why)
    return Guess("run", f"python {shlex.quote(script)}", why)
