"""The process that runs the job, records how it ended and has it backed up."""

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
import time
from dataclasses import asdict, replace

from cloudtrain.agent import environment, processes
from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.launch import Job, command
from cloudtrain.agent.nodes.team import Alone, Crew, Ending
from cloudtrain.agent.observer import Observer
from cloudtrain.agent.place import Place
from cloudtrain.agent.rental import Rental
from cloudtrain.agent.safeguard import RestartWatch
from cloudtrain.agent.scribe import Scribe
from cloudtrain.checkpoints import Checkpoint
from cloudtrain.records.runs import STOP_SECONDS, RunState

_PR_SET_CHILD_SUBREAPER = 36
_LEFTOVER_GRACE = 10
_LOOK_EVERY = 2


class Supervisor:
    def __init__(self, place: Place, job: Job) -> None:
        self._place = place
        self._job = job
        self._folder = RunFolder(place, job.id)
        self._run = self._folder.stored()
        self._scribe = Scribe(self._folder.log, job.secrets.values())
        self._restart = RestartWatch(place, self._run)
        self._over = threading.Event()
        self._observer = Observer(self._folder, self._run, job.notes, self._over)
        self._verdict: RunState | None = None  # set when we end the job ourselves
        self._backup = None
        self._crew: Crew = Alone()
        if job.team and job.team.rank:
            from cloudtrain.agent.nodes.follower import Follower

            self._crew = Follower(self._folder, self._run, job.team)
        elif job.team:
            from cloudtrain.agent.nodes.leader import Leader

            self._crew = Leader(self._folder, self._run, job.team, self._scribe)
        if (rental := Rental.of(place)) and rental.leads:
            # Only a rented machine has boto3.
            from cloudtrain.agent.backup import Backup

            self._backup = Backup(place, rental, self._scribe.note, job)

    def run(self) -> None:
        # Orphans of the job become our children, so none can slip away.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        signal.signal(signal.SIGTERM, lambda *_: self._end_job("interrupted"))
        watcher = threading.Thread(target=self._watch)
        watcher.start()
        try:
            code = self._wait_for_job() if self._crew.assemble() else 128 + signal.SIGTERM
        finally:
            self._over.set()

        grace, we = self._folder.stop_grace, os.getpid()
        state: RunState = "stopped" if grace is not None else "failed" if code else "succeeded"
        self._crew.ended(ending := Ending(self._verdict or state, code, self._folder.limit))
        if grace is not None:
            # The shell is gone, but the trainer under it may still be saving.
            processes.end(self._job.id, we, grace, warn=False)
        elif self._verdict:
            processes.end(self._job.id, we, STOP_SECONDS, warn=False)
        else:
            processes.end(self._job.id, we, _LEFTOVER_GRACE)
        self._scribe.close()
        run = replace(self._run, **asdict(self._crew.finish(ending)))
        self._check_restart(found := self._place.survey(writing=False))
        self._observer.saw(found)
        self._observer.look()
        run = self._folder.finish(replace(run, state=self._verdict or run.state))
        watcher.join()
        if self._backup:
            self._backup.finish(run)

    def _wait_for_job(self) -> int:
        if self._folder.stop_grace is not None or self._verdict:
            return 128 + signal.SIGTERM
        place, run, order = self._place, self._run, self._job
        env = environment.activated(place, order.team.variables() if order.team else None)
        env.setdefault("PET_NPROC_PER_NODE", str(environment.process_count(env, order.gpus)))
        # Or torchrun would kill its processes when half of their time to save is over.
        env.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(STOP_SECONDS))
        env |= order.secrets | {processes.MARK: run.id}
        env.pop("CLOUDTRAIN_CHECKPOINT", None)
        if run.resumed_from:
            env["CLOUDTRAIN_CHECKPOINT"] = str(place.output_dir / run.resumed_from)
        # With pipefail, a trainer that is piped into tee still fails.
        job = subprocess.Popen(
            ["bash", "--norc", "-o", "pipefail", "-c", command(place, run, order)],
            cwd=place.work,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._scribe.input,
            stderr=self._scribe.input,
            start_new_session=True,
        )
        self._observer.start()
        while True:
            pid, status = os.wait()
            if pid == job.pid:
                job.returncode = code = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code

    def _end_job(self, verdict: RunState) -> None:
        self._verdict = verdict
        processes.end(self._job.id, os.getpid(), STOP_SECONDS)

    def _watch(self) -> None:
        """Verify checkpoints while they are still in memory, so that `status` need not."""
        pause: float = 0 if self._backup else _LOOK_EVERY
        while not self._over.wait(pause):
            began = time.thread_time()
            with contextlib.suppress(OSError):
                found = self._place.survey(writing=True)
                # However many files there are, looking takes little from the job.
                pause = min(max(_LOOK_EVERY, 50 * (time.thread_time() - began)), 60)
                self._observer.saw(found)
                self._check_restart(found)
                if self._backup:
                    self._backup.keep_up(self._run, found)

    def _check_restart(self, found: list[Checkpoint]) -> None:
        if (step := self._restart.restarted_at(found)) is not None:
            self._scribe.note(
                f"The job was to resume from step {self._run.first_step}, but saved step {step}: "
                "it has started again from the beginning, and is ended. Make it load "
                "$CLOUDTRAIN_CHECKPOINT, optimizer included, or set `resume_args`. "
                "To start over, use --fresh."
            )
            self._end_job("failed")
