"""A diagnosis for a person to read."""

import os
import re
from itertools import groupby, zip_longest

from cloudtrain.basics.words import count_text, wrapped
from cloudtrain.doctor.findings import Diagnosis
from cloudtrain.state import CONFIG_FILE

_TITLES = {
    "laptop": "This computer",
    "account": "AWS account",
    "machine": "Machine",
}
_MARKS = {"ok": "ok", "warning": "warn", "failed": "FAIL", "skipped": "skip"}
# Names and other programs' output must not steer the terminal.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def words(diagnosis: Diagnosis) -> str:
    titles = _TITLES if diagnosis.project else _TITLES | {"machine": "Its GPU and active Python"}
    titles = titles | {"project": _CONTROL.sub(" ", f"Project {diagnosis.project or ''}")}
    lines, config = [], os.path.join(diagnosis.project or "", CONFIG_FILE)
    for area, group in groupby(diagnosis.checks, lambda check: check.area):
        lines.append(titles[area])
        checks = list(group)
        for check, following in zip_longest(checks, checks[1:]):
            head = f"  {_MARKS[check.state]:<6}{check.name:<13}"
            lines.append(_block(check.found.replace(config, CONFIG_FILE), head))
            # Neighbours with one fix share it.
            if check.fix and not (following and following.fix == check.fix):
                lines.append(_block(check.fix, "Fix: ".rjust(len(head))))
        lines.append("")
    return "\n".join([*lines, wrapped(_summary(diagnosis))])


def _block(text: str, head: str) -> str:
    """A command stays on one line, so that it can be copied."""
    glued = re.sub(r"`[^`\n]*`", lambda m: m[0].replace(" ", "\0"), _CONTROL.sub(" ", text))
    return wrapped(glued, head).replace("\0", " ")


def _summary(diagnosis: Diagnosis) -> str:
    failed = [check.name for check in diagnosis.checks if check.state == "failed"]
    warnings = sum(check.state == "warning" for check in diagnosis.checks)
    text = f"{count_text(len(failed), 'check')} failed" if failed else "Nothing failed"
    text += f" ({', '.join(failed)})" if failed else ""
    return text + (f"; {count_text(warnings, 'warning')}." if warnings else ".")
