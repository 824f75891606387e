"""What SIGTERM does."""

from __future__ import annotations

import os
import signal
import threading

EXIT_CODE = 128 + signal.SIGTERM


def exit_at_once() -> None:
    """For start-up, which is slow and has nothing to save."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(EXIT_CODE))


def take_note(stop: threading.Event) -> None:
    """For training, so that a checkpoint is never saved in the middle of a step."""
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
