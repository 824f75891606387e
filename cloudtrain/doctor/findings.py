"""The result of each check, gathered so that one failure hides no other."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError

Area = Literal["laptop", "project", "account", "machine"]
Verdict = Literal["ok", "warning", "failed", "skipped"]

_AGAIN = "Correct that, then run `cloudtrain doctor` again."
# A full stop that is not inside brackets, where another program's words stand.
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z`])(?![^(]*\))")


@dataclass
class Check:
    area: Area
    name: str
    state: Verdict
    found: str
    fix: str | None = None


@dataclass
class Diagnosis:
    ok: bool  # no check has failed
    checks: list[Check]
    project: str | None = None  # its folder


@dataclass
class Findings:
    """The checks of one area."""

    area: Area
    console: Console
    checks: list[Check] = field(default_factory=list)

    def add(self, name: str, state: Verdict, found: str, fix: str | None = None) -> None:
        self.checks.append(Check(self.area, name, state, found, fix))

    def add_error(self, name: str, error: CloudtrainError, fix: str = _AGAIN) -> None:
        """Our errors name the cause and then the next step; `fix` is for one that doesn't."""
        text = str(error).strip()
        cause, *step = [text] if "\n" in text else _SENTENCE_END.split(text, maxsplit=1)
        self.add(name, "failed", cause, step[0] if step else fix)

    @property
    def failures(self) -> list[str]:
        return [check.name for check in self.checks if check.state == "failed"]

    @contextlib.contextmanager
    def checking(self, name: str, doing: str = "", fix: str = _AGAIN) -> Iterator[None]:
        """Whatever is raised inside fails this check alone."""
        try:
            with self.console.working(doing) if doing else contextlib.nullcontext():
                yield
        except CloudtrainError as error:
            self.add_error(name, error, fix=fix)
        except OSError as error:
            file = f" ({error.filename})" if error.filename else ""
            self.add(name, "failed", f"{error.strerror or error}{file}", fix)
        except Exception as error:
            if os.environ.get("CLOUDTRAIN_DEBUG"):
                raise
            broke = f"the check itself broke: {type(error).__name__}: {error}"
            self.add(name, "failed", broke, "Run it with CLOUDTRAIN_DEBUG=1, and report that.")
