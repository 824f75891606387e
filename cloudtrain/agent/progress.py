"""The training step that the job last printed."""

import re
from pathlib import Path

from cloudtrain.logs import read_log

_TAIL = 64 << 10
# As the Keras template and the Object Detection API's trainers print it.
_STEP = re.compile(
    rb"(?:^|INFO:tensorflow:)(?:(?:global )?[Ss]tep |loss = \S+, step = )(\d{1,15})\b", re.M
)


def logged_step(log: Path) -> int | None:
    steps = _STEP.findall(read_log(log, max(0, log.stat().st_size - _TAIL), None)[0])
    return int(steps[-1]) if steps else None
