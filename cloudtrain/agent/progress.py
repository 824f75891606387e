"""The training step that the job last printed."""

import re

from cloudtrain.logs import LogFiles

_TAIL = 64 << 10
# As the Keras template and the Object Detection API's trainers print it.
_STEP = re.compile(
    rb"(?:^|INFO:tensorflow:)(?:(?:global )?[Ss]tep |loss = \S+, step = )(\d{1,15})\b", re.M
)


def logged_step(log: LogFiles) -> int | None:
    steps = _STEP.findall(log.read(max(0, log.size() - _TAIL)).data)
    return int(steps[-1]) if steps else None
