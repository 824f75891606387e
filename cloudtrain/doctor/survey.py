"""What a Python says of itself and its TensorFlow, through scripts/survey_python.py."""

import json
import re
from dataclasses import dataclass
from typing import TypeVar

from cloudtrain import encoding
from cloudtrain.doctor.running import Python, last_words
from cloudtrain.errors import CloudtrainError

T = TypeVar("T")

_MARK = "<cloudtrain-survey>"
_WHEELS = re.compile(r"(tensorflow|tf-nightly)(-(cpu|gpu|intel|macos|rocm|aarch64|cpu-aws))?")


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
    folder: str  # TensorFlow's; empty if there is none
    for_cuda: bool | None
    for_rocm: bool
    cuda: str  # what it was built with, where it says so
    cudnn: str

    @property
    def wheels(self) -> list[str]:
        """The packages that each bring a whole TensorFlow."""
        return sorted(name for name in self.packages if _WHEELS.fullmatch(name))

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


def ask(python: Python, kind: type[T], seconds: int, *question: str) -> T:
    result = python.script("survey_python.py", seconds, *question)
    if result is None:
        raise NoAnswerError(f"no answer in {seconds} s")
    if _MARK not in result.text:
        raise NoAnswerError(last_words(result))
    plain, _ = json.JSONDecoder().raw_decode(result.text.rpartition(_MARK)[2])
    return encoding.convert(plain, kind)
