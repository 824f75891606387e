"""A share of processor time."""

import time


class Budget:
    def __init__(self, seconds: float) -> None:
        # This thread's alone: others in the process copy the log and make backups.
        self._began = time.thread_time()
        self._seconds = seconds

    @property
    def used(self) -> float:
        return time.thread_time() - self._began

    @property
    def left(self) -> float:
        return max(0.0, self._seconds - self.used)
