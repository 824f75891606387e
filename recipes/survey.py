"""What a Python says of itself and its frameworks, through scripts/survey_python.py."""

import json
import re
from dataclasses import dataclass
from typing import TypeVar

from cloudtrain.basics import encoding
from cloudtrain.errors import CloudtrainError
from cloudtrain.recipes.compatibility import TABLE, Framework
from cloudtrain.recipes.running import Python, last_words

T = TypeVar("T")

_MARK = "<cloudtrain-survey>"
_TENSORFLOW_WHEELS = re.compile(
    r"(tensorflow|tf-nightly)(-(cpu|gpu|intel|macos|rocm|aarch64|cpu-aws))?"
)


class NoAnswerError(CloudtrainError):
    """Its text is only the cause; the fix depends on the question."""


@dataclass
class About:
    python: str
    executable: str
    system: str
    arch: str
    visible: str | None  # CUDA_VISIBLE_DEVICES
    packages: dict[str, str]
    modules: list[str]  # the frameworks that it has, of those asked for
    module: str  # the one that the rest is about
    folder: str  # empty if it is not installed
    for_cuda: bool | None = None
    for_rocm: bool = False
    cuda: str = ""  # what it was built with, where it says so
    cudnn: str = ""

    @property
    def framework(self) -> Framework:
        return next(each for each in TABLE.frameworks.values() if each.module == self.module)

    @property
    def wheels(self) -> list[str]:
        """The packages that each bring the whole framework."""
        if self.module == "tensorflow":
            return sorted(filter(_TENSORFLOW_WHEELS.fullmatch, self.packages))
        return [name for name in self.framework.packages if name in self.packages]

    @property
    def version(self) -> str:
        return self.packages[self.wheels[0]] if self.wheels else ""


@dataclass
class Library:
    name: str
    error: str  # empty if TensorFlow can load it
    folders: list[str]  # where it lies
    others: list[str]  # the versions of it that are installed


@dataclass
class Devices:
    version: str
    gpus: int
    error: str


def describe(python: Python, frameworks: list[Framework]) -> About:
    """The first of them that it has."""
    return ask(python, About, 30, "about", *(each.module for each in frameworks))


def ask(python: Python, kind: type[T], seconds: int, *question: str) -> T:
    result = python.script("survey_python.py", seconds, *question)
    if result is None:
        raise NoAnswerError(f"no answer in {seconds} s")
    if _MARK not in result.text:
        raise NoAnswerError(last_words(result))
    plain, _ = json.JSONDecoder().raw_decode(result.text.rpartition(_MARK)[2])
    return encoding.convert(plain, kind)
