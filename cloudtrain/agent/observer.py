"""Watching a running job from outside: its step and loss, the GPUs and the disk."""

import contextlib
import shutil
import threading
import time
from collections import deque
from dataclasses import replace

from cloudtrain.agent import environment, gpu_use
from cloudtrain.agent.journal import RunFolder
from cloudtrain.checkpoints import Checkpoint, newest
from cloudtrain.metrics import Watcher
from cloudtrain.records.notes import Notes
from cloudtrain.records.results import GpuUse
from cloudtrain.records.runs import Run

_LOOK_EVERY = 2
_CPU_PER_LOOK = 0.05
# It rests this many times as long as it has worked.
_REST = 200
_GPU_EVERY = 15
_IDLE_PERCENT = 5
_MOST_SAMPLES = 1000
_DISK_SAMPLES, _DISK_EVERY = 30, 60


class Observer:
    """Nothing that goes wrong in here may reach the job."""

    def __init__(self, folder: RunFolder, run: Run, notes: Notes, over: threading.Event) -> None:
        self._folder = folder
        self._over = over
        self._watcher = Watcher(folder.place.output_dir, folder.log, run.started)
        self._notes = folder.notes() or notes
        if run.interruptions > len(self._notes.takeovers):
            self._notes.takeovers.append((time.time(), run.first_step))
        self._gpus: list[GpuUse] = []
        self._gpu_idle_since: float | None = None
        self._disk: deque[tuple[float, int]] = deque(maxlen=_DISK_SAMPLES)
        self._lock = threading.Lock()
        self._saved: tuple[float, int] | None = None

    def start(self) -> None:
        with contextlib.suppress(OSError):
            self._notes.python, self._notes.packages = environment.versions(self._folder.place)
            self._folder.save_notes(self._notes)
        # Apart, since nvidia-smi can hang beyond any signal.
        for loop in (self._watch_job, self._watch_gpus):
            threading.Thread(target=loop, daemon=True).start()

    def saw(self, found: list[Checkpoint]) -> None:
        with contextlib.suppress(OSError):
            if latest := newest(found):
                file = self._folder.place.output_dir / latest.files[0]
                self._saved = file.stat().st_mtime, latest.size

    def look(self) -> None:
        with self._lock, contextlib.suppress(Exception):
            now, place = time.time(), self._folder.place
            progress = self._watcher.poll(_CPU_PER_LOOK)
            progress.gpus = self._gpus
            progress.gpu_idle_seconds = self._gpu_idle_since and now - self._gpu_idle_since
            progress.disk_free = shutil.disk_usage(place.work).free
            progress.disk_full_in = self._time_to_fill(now, progress.disk_free)
            if self._saved:
                progress.checkpoint_age, progress.checkpoint_size = (
                    now - self._saved[0],
                    self._saved[1],
                )
            self._folder.save_progress(progress)

    def _watch_job(self) -> None:
        pause: float = 1
        while not self._over.wait(pause):
            began = time.thread_time()
            self.look()
            pause = min(max(_LOOK_EVERY, _REST * (time.thread_time() - began)), 15)

    def _watch_gpus(self) -> None:
        pause, stride, count, notes = 1, 1, 0, self._notes
        while not self._over.wait(pause):
            pause, now = _GPU_EVERY, time.time()
            self._gpus = gpu_use.sample(environment.activated(self._folder.place))
            known = [gpu.percent for gpu in self._gpus if gpu.percent is not None]
            idle = bool(known) and max(known) < _IDLE_PERCENT
            self._gpu_idle_since = (self._gpu_idle_since or now) if idle else None
            if self._gpus and count % stride == 0:
                notes.gpus = [gpu.name for gpu in self._gpus]
                notes.gpu_use += [(now, sum(known) / len(known))] if known else []
                if len(notes.gpu_use) > _MOST_SAMPLES:
                    notes.gpu_use, stride = notes.gpu_use[::2], stride * 2
                with contextlib.suppress(OSError):
                    self._folder.save_notes(replace(notes))
            count += 1

    def _time_to_fill(self, now: float, free: int) -> float | None:
        """Only from a fall in both halves of the recent past: one large file is no trend."""
        disk = self._disk
        if not disk or now - disk[-1][0] >= _DISK_EVERY:
            disk.append((now, free))
        (then, first), (_, middle) = disk[0], disk[len(disk) // 2]
        fall = min(first - middle, middle - free)
        return free / fall * (now - then) / 2 if len(disk) > 2 and fall > 0 else None
