"""The process that runs the job, records how it ended and has it backed up."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from cloudtrain.agent import environment, processes
from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.place import Place
from cloudtrain.runs import Run, RunState

if TYPE_CHECKING:
    from cloudtrain.agent.backup import Backup

_PR_SET_CHILD_SUBREAPER = 36
_LEFTOVER_GRACE = 10
_SHUTDOWN_GRACE = 60
_LOOK_EVERY = 2


def supervise(place: Place, run_id: str, *bucket: str) -> None:
    sys.stdin.read()
    folder = RunFolder(place, run_id)
    run = folder.stored()
    backup = None
    if bucket:
        # Only a rented machine has boto3.
        from cloudtrain.agent.backup import Backup

        backup = Backup(folder, *bucket)
    over, shutting_down = threading.Event(), threading.Event()

    def on_shutdown(*_: object) -> None:
        shutting_down.set()
        processes.end(run_id, os.getpid(), _SHUTDOWN_GRACE)

    # Orphans of the job become our children, so none can slip away.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, on_shutdown)
    watcher = threading.Thread(target=_watch, args=(place, run, backup, over))
    watcher.start()
    try:
        code = _run_job(place, run) if not folder.stop_request.exists() else 128 + signal.SIGTERM
    finally:
        over.set()

    state: RunState = "failed" if code else "succeeded"
    if folder.stop_request.exists():
        # The shell is gone, but the trainer under it may still be saving.
        state = "stopped"
        processes.end(run_id, os.getpid(), float(folder.stop_request.read_text()), warn=False)
    else:
        processes.end(run_id, os.getpid(), _LEFTOVER_GRACE)
    run = folder.finish(
        replace(run, state="interrupted" if shutting_down.is_set() else state, exit_code=code)
    )
    watcher.join()
    if backup:
        backup.finish(run)


def _run_job(place: Place, run: Run) -> int:
    env = environment.activated(place) | {processes.MARK: run.id}
    env.pop("CLOUDTRAIN_CHECKPOINT", None)
    if run.resumed_from:
        env["CLOUDTRAIN_CHECKPOINT"] = str(place.output_dir / run.resumed_from)
    # It writes straight to the log, so it would outlive even us. With pipefail, a trainer
    # piped into tee still fails.
    job = subprocess.Popen(
        ["bash", "--norc", "-o", "pipefail", "-c", run.command],
        cwd=place.work,
        env=env,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    while True:
        pid, status = os.wait()
        if pid == job.pid:
            job.returncode = code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _watch(place: Place, run: Run, backup: "Backup | None", over: threading.Event) -> None:
    """Verify checkpoints while they are still in memory, so that `status` need not."""
    pause: float = _LOOK_EVERY
    while not over.wait(pause):
        began = time.thread_time()
        found = place.survey()
        # However many files there are, looking takes little from the job.
        pause = min(max(_LOOK_EVERY, 50 * (time.thread_time() - began)), 60)
        if backup:
            backup.keep_up(run, found)
