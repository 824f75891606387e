"""Errors that a test asks for."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from tests.rig.errors import AwsError


@dataclass
class Fault:
    action: str
    code: str
    message: str
    times: int | None
    when: Callable | None
    status: int | None


class Faults:
    def __init__(self):
        self.waiting = []
        self._lock = threading.Lock()

    def check(self, call, params):
        with self._lock:
            for fault in self.waiting:
                if fault.action not in ("*", call.action, f"{call.service}:{call.action}"):
                    continue
                if fault.times == 0 or (fault.when and not fault.when(params)):
                    continue
                if fault.times:
                    fault.times -= 1
                raise AwsError(fault.code, fault.message, fault.status)
