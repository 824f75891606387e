from __future__ import annotations

import re

# TensorFlow wraps the cause in node names and in the stack that defined the node.
NODE = re.compile(r"\{\{function_node [^}]*\}\} ?|\[\[.*?\]\]|\[Op:\w+\].*")
FRAMING = re.compile(r"\s|Graph execution error|Detected at node|Node: |in user code|\d+ root err")
RAISED = re.compile(r"^\s+\w+Error: (.+)|^\s+\(0\) [\w ]+: +(.+)", re.MULTILINE)


class UserError(Exception):
    """Something that the user can correct. The message says how."""


def cause(error: BaseException) -> str:
    """The line of a long TensorFlow error that says what went wrong."""
    text = NODE.sub("", str(getattr(error, "message", error)))
    raised = RAISED.findall(text)
    if raised:
        return "".join(raised[-1]).strip()[:400]  # the innermost
    lines = (line.strip() for line in text.splitlines() if line and not FRAMING.match(line))
    return next(lines, type(error).__name__)[:400]
