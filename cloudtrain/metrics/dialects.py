"""The lines in which each framework reports its progress."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

_COUNT = r"(\d{1,15})"
_NUMBER = r"([-+]?(?>\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+|(?i:nan|inf))(?![a-zA-Z]))"
_TQDM = rf"\d+%\|[^|]*\| *{_COUNT}/{_COUNT} \[[^,\]]*(?:, *(\d+\.\d+)(it/s|s/it))?"
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}


@dataclass
class Logged:
    """What the log has said so far."""

    record: Callable[[str, int | None, float], None]  # takes a name, its step and its value
    step: int | None = None
    total: int | None = None
    seconds_per_step: float | None = None
    counts_batches: bool = False  # of which a step may take several
    line_stays: bool = True  # no redraw follows the line that is being read


class Dialect(Protocol):
    @property
    def cues(self) -> tuple[str, ...]:
        """Each of its lines holds one of these."""

    def read(self, line: str, logged: Logged) -> bool:
        """Whether the line is one of its own."""


class Plain:
    """`step 100 loss 0.25`, and the like."""

    cues = ("step", "Step")
    _STEP = re.compile(rf"(?:\[[^]]*\] *)?[Ss]tep[ :=]+{_COUNT}(?: ?/ ?{_COUNT})?\b")
    _VALUE = re.compile(rf"(?<![\w/])([A-Za-z][\w/]*+)[ :=]++{_NUMBER}")
    _TOTAL = re.compile(
        r"(?:^Training to step|Maybe overwriting train_steps:|Total optimization steps =)"
        r" (\d[\d,]{0,18})"
    )

    def read(self, line: str, logged: Logged) -> bool:
        if match := self._STEP.match(line):
            step = logged.step = int(match[1])
            if match[2] and "loss" in line:
                logged.total = int(match[2])
            for name, value in self._VALUE.findall(line, match.end()):
                logged.record(name, step, float(value))
        elif "step" in line and (match := self._TOTAL.search(line)):
            logged.total = int(match[1].replace(",", ""))
        return bool(match)


class Detection:
    """The Object Detection API, on TensorFlow 2, the Estimator and slim."""

    cues = ("Loss/", "'learning_rate'", "per-step time", "loss = ", "global_step/sec")
    _TF2 = re.compile(rf"Step {_COUNT} per-step time (\d+\.\d+)s(?: loss={_NUMBER})?")
    _ENTRY = re.compile(rf"(?:^|tensorflow:|\] )\{{?'(Loss/[^']+|learning_rate)': \D*?{_NUMBER}")
    _ESTIMATOR = re.compile(rf"loss = {_NUMBER}, step = {_COUNT}")
    _RATE = re.compile(rf"global_step/sec: {_NUMBER}")
    _SLIM = re.compile(rf"global step {_COUNT}: loss = {_NUMBER} \({_NUMBER} sec/step")

    def read(self, line: str, logged: Logged) -> bool:
        if "Loss/" in line or line.startswith("'learning_rate'"):
            if match := self._ENTRY.search(line):
                logged.record(match[1], logged.step, float(match[2]))
            return bool(match)
        loss = None
        if "step" not in line:
            return False
        if match := self._TF2.search(line):
            logged.step, logged.seconds_per_step = int(match[1]), float(match[2])
            loss = match[3]
        elif match := self._ESTIMATOR.search(line):
            logged.step, loss = int(match[2]), match[1]
        elif match := self._SLIM.search(line):
            logged.step, loss = int(match[1]), match[2]
            logged.seconds_per_step = float(match[3])
        elif (match := self._RATE.search(line)) and float(match[1]):
            logged.seconds_per_step = 1 / float(match[1])
        if loss:
            logged.record("loss", logged.step, float(loss))
        return bool(match)


class Keras:
    """`fit` counts within an epoch, and `evaluate` draws the very same bar."""

    cues = ("Epoch ", "- loss: ")
    _EPOCH = re.compile(rf"Epoch {_COUNT}/{_COUNT}$")
    _BAR = re.compile(rf"{_COUNT}/(?:{_COUNT}|Unknown) .*?- loss: {_NUMBER}")
    _VALUE = re.compile(rf"- (\w+): {_NUMBER}")
    _PACE = re.compile(r"(\d{1,9})(s|ms|us)/step")

    def __init__(self) -> None:
        self._begin(1, 1)  # a lone epoch has no heading

    def _begin(self, epoch: int, epochs: int) -> None:
        self._epoch, self._epochs = epoch, epochs
        self._done, self._over = 0, False
        self._length: int | None = None

    def read(self, line: str, logged: Logged) -> bool:
        if match := self._EPOCH.match(line):
            self._begin(int(match[1]), int(match[2]))
            return True
        if not (match := self._BAR.match(line)):
            return False
        done, length = int(match[1]), int(match[2]) if match[2] else None
        if self._over or done < self._done or self._length not in (None, length):
            return True
        self._done, self._length, self._over = done, length, logged.line_stays and done == length
        if length:
            logged.step, logged.total = (self._epoch - 1) * length + done, self._epochs * length
        else:
            logged.step, logged.total = done if self._epoch == 1 else None, None
        if pace := self._PACE.search(line):
            logged.seconds_per_step = int(pace[1]) * _SECONDS[pace[2]]
        for name, value in self._VALUE.findall(line) if self._over else [("loss", match[3])]:
            logged.record(name, logged.step, float(value))
        return True


class Trainer:
    """Hugging Face's. Its bar is like any other of tqdm's, until a loss is printed under it."""

    cues = ("%|", "{'loss': ", "{'eval_")
    _BAR = re.compile(rf"{_TQDM}[^\]]*\]")
    _VALUE = re.compile(rf"'(\w+)': '?{_NUMBER}")

    def __init__(self) -> None:
        self._has_bar = False
        self._total: str | None = None
        # The bar is drawn again after each report, and only then shows that report's step.
        self._waiting: list[tuple[str, str]] = []

    def read(self, line: str, logged: Logged) -> bool:
        if bar := self._BAR.match(line):
            self._has_bar = True
            if self._total is None and "loss" in dict(self._waiting):
                self._total = bar[2]
            if bar[2] == self._total:
                self._follow(bar, logged)
                self._record(logged)
        if "{'loss': " not in line and "{'eval_" not in line:
            return bool(bar)
        self._record(logged)
        self._waiting = [pair for pair in self._VALUE.findall(line) if pair[0] != "epoch"]
        if not self._has_bar:
            self._record(logged)
        return True

    def _record(self, logged: Logged) -> None:
        for name, value in self._waiting:
            logged.record(name, logged.step, float(value))
        self._waiting = []

    def _follow(self, bar: re.Match[str], logged: Logged) -> None:
        # An evaluation may have as many batches as the training has steps.
        logged.step, logged.total = max(int(bar[1]), logged.step or 0), int(bar[2])
        _note_pace(bar[3], bar[4], logged)


class Lightning:
    """Its tqdm bar counts the batches of an epoch, and the epochs from 0."""

    cues = ("v_num=",)
    _BAR = re.compile(rf"Epoch {_COUNT}: +{_TQDM}(, v_num=[^\]]*)\]")
    _VALUE = re.compile(rf", ([\w/]+)={_NUMBER}")

    def read(self, line: str, logged: Logged) -> bool:
        if bar := self._BAR.match(line):
            logged.step = int(bar[1]) * int(bar[3]) + int(bar[2])
            logged.counts_batches = True
            _note_pace(bar[4], bar[5], logged)
            for name, value in self._VALUE.findall(bar[6]):
                logged.record(name, logged.step, float(value))
        return bool(bar)


def _note_pace(shown: str | None, unit: str | None, logged: Logged) -> None:
    if rate := float(shown or 0):
        logged.seconds_per_step = rate if unit == "s/it" else 1 / rate
