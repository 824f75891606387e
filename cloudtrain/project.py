"""The Python API: each method is one command."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloudtrain import outputs, reports
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UnreachableError, UsageError, explained
from cloudtrain.logs import LogFiles, Part
from cloudtrain.results import (
    CheckpointInfo,
    Evaluation,
    Export,
    Fetched,
    Log,
    MachineStatus,
    Status,
    Up,
)
from cloudtrain.runs import STOP_SECONDS, Run
from cloudtrain.state import CONFIG_FILE, MachineRecord, State, has_id

if TYPE_CHECKING:
    from cloudtrain.config import Config
    from cloudtrain.dataset import Dataset
    from cloudtrain.link import Link

StrPath = str | os.PathLike[str]
_LOGIN = "login"

# The verbs are imported where they are used, so that `--help` and `status` start at once.


class Project:
    """The project at `path` or above it. Methods raise CloudtrainError."""

    def __init__(self, path: StrPath = ".", console: Console | None = None) -> None:
        start = Path(path).expanduser().resolve()
        for folder in (start, *start.parents) if start.exists() else ():
            if (folder / CONFIG_FILE).is_file() or has_id(folder):
                self.root = folder
                self.console = console or Console()
                return
        if (start / "cloudtrain.yml").exists():
            raise UsageError(f"Rename {start / 'cloudtrain.yml'} to {CONFIG_FILE}.")
        raise UsageError(f"There is no {CONFIG_FILE} in or above {start}. Run `cloudtrain init`.")

    @classmethod
    @explained()
    def init(
        cls,
        path: StrPath = ".",
        template: str = "keras",
        console: Console | None = None,
    ) -> "Project":
        """Start a project from a template, or add a config to a folder that has code."""
        from cloudtrain.scaffold import scaffold

        scaffold(Path(path).expanduser(), template, console or Console())
        return cls(path, console)

    def up(self, *, yes: bool = False, dry_run: bool = False) -> Up:
        """Get the machine and install its software. `yes` agrees to renting."""
        from cloudtrain.verbs.up import plan, up

        config = self._config()
        with self._changing() as state, self._link(state, config, new=True) as link:
            if dry_run:
                now = link.provider.condition() if state.record.machine else MachineStatus("none")
                return Up(now, False, [], plan(link, config))
            try:
                return up(link, config, yes=yes)
            except (CloudtrainError, OSError, KeyboardInterrupt):
                if state.record.machine and link.provider.rents:
                    self.console.say(f"\n{link.provider.bill()}")
                raise

    def train(
        self,
        *,
        resume: bool = False,
        fresh: bool = False,
        detach: bool = False,
        args: Sequence[str] = (),
    ) -> Run:
        """Upload what changed, start the job and, unless detached, show its log until it ends."""
        from cloudtrain.verbs.train import start

        if resume and fresh:
            raise UsageError("--resume and --fresh exclude each other. Choose one.")
        config = self._config()
        with contextlib.ExitStack() as unlocked:
            with self._changing() as state:
                link = unlocked.enter_context(self._link(state, config))
                run = start(link, config, resume=resume, fresh=fresh, args=args)
            return self._attend(link, run, detach=detach)

    def fetch(self, *, all: bool = False) -> Fetched:
        """Bring home results and the newest complete checkpoint; with `all`, everything."""
        from cloudtrain.harvest import Scope
        from cloudtrain.verbs import fetch

        with self._changing() as state, self._link(state) as link:
            try:
                origin = fetch.from_machine(link)
            except UnreachableError:
                if not (backup := fetch.from_backup(link)):
                    raise
                self.console.say("The machine is not answering, so this comes from its backup.")
                origin = backup
            result = fetch.fetch(link, origin, Scope(older_checkpoints=all, leftovers=all))
        self.console.say(reports.fetched(result))
        return result

    def down(self, *, yes: bool = False, newest: bool = False, discard: bool = False) -> Fetched:
        """Stop the job, fetch everything, then give the machine back."""
        from cloudtrain.verbs.down import down

        if newest and discard:
            raise UsageError("--newest and --discard exclude each other. Choose one.")
        with self._changing() as state:
            if state.record.machine is None:
                self.console.say("The project has no machine, so there is nothing to give back.")
                return Fetched(str(self.root / state.record.outputs))
            with self._link(state) as link:
                result = down(link, yes=yes, newest=newest, discard=discard)
        home = f" The results are in {result.outputs}." if Path(result.outputs).exists() else ""
        self.console.say(f"Done with {link.provider.label}.{home}")
        return result

    def run(self, *, yes: bool = False, detach: bool = False, args: Sequence[str] = ()) -> Run:
        """`up`, `train --resume` and `down`. Detached, it ends once the job has started."""
        self.up(yes=yes)
        run = self.status().run
        if run and run.state == "running":
            self.console.say("The job is running already.")
            with self._link(State(self.root)) as link:
                run = self._attend(link, run, detach=detach)
        else:
            run = self.train(resume=True, detach=detach, args=args)
        if not detach:
            self.down(yes=yes)
        return run

    @explained()
    def status(self) -> Status:
        """The state of the machine and of the latest run."""
        state = State(self.root)
        if state.record.machine is None:
            return Status(MachineStatus("none"), state.last_run)
        from cloudtrain.verbs.status import status

        with self._link(state) as link:
            return status(link)

    @explained()
    def logs(
        self,
        *,
        follow: bool = False,
        tail: int | None = None,
        offset: int = 0,
        write: Callable[[bytes], None] | None = None,
    ) -> Log:
        """Pass the latest run's log to `write`: from a byte offset, or its last `tail` lines."""
        state, write = State(self.root), write or self.console.log
        last, failure = state.last_run, None
        if state.record.machine:
            from cloudtrain.verbs.follow import show_log

            with self._link(state) as link:
                try:
                    run = link.agent.latest_run()
                except UnreachableError as error:
                    run, failure = None, f"{error}\n`cloudtrain fetch` brings the log with it."
                if run:
                    with self._attached(link):
                        return show_log(
                            link, run.id, write, follow=follow, offset=offset, tail=tail
                        )
        log = LogFiles(self.root / state.record.outputs / outputs.LOGS, last.id if last else "")
        if not (last and log.starts()):
            raise CloudtrainError(failure or "There is no log yet. Run `cloudtrain train`.")
        if failure:
            self.console.say("The machine is not answering; this is the log as last fetched.")
        part = Part(b"", offset if tail is None else log.start_of_last(tail), more=True)
        while part.more:
            write((part := log.read(part.offset)).data)
        self.console.end_log()
        return Log(last, part.offset)

    @explained()
    def checkpoints(self) -> list[CheckpointInfo]:
        """Every checkpoint, newest first: here, on the machine and in the bucket."""
        from cloudtrain.verbs.inventory import inventory

        state = State(self.root)
        if state.record.machine:
            with self._link(state) as link:
                return inventory(state, link)
        config = self._config()
        state.record.outputs, state.record.checkpoints = config.outputs, config.checkpoints
        return inventory(state, None)

    def stop(self, *, grace: float = STOP_SECONDS) -> Run | None:
        """Send the job SIGTERM, and SIGKILL if it is still there after `grace` seconds."""
        with explained(), self._link(State(self.root)) as link:
            run = link.agent.latest_run()
            if run is None or run.state != "running":
                self.console.say("No job is running.")
                return run
            with self.console.working("Waiting for the job to save and end"):
                run = link.agent.stop(grace) or run
            link.state.saw(run)
            self.console.say(f"The job {reports.outcome(run)}.")
            return run

    @explained()
    def ssh(self, command: Sequence[str] = ()) -> int:
        """Run a command, or a shell, where and as the job runs. Returns its exit code."""
        link = self._link(State(self.root))
        if link.provider.rents and link.machine.root and link.machine.touched != _LOGIN:
            # What the user writes there is in no backup, so `down` must look at the disk.
            with self._changing() as state:
                link = self._link(state)
                link.machine.touched = _LOGIN
                state.save()
        # One word is a shell line, as for ssh; several are a command and its arguments.
        words = ["-c", command[0] if len(command) == 1 else shlex.join(command)] if command else []
        with link:
            link.agent.latest_run()  # installs the agent if it is missing
            terminal = self.console.interactive and sys.stdout.isatty()
            shell = [*link.command("execute"), "bash", "--norc", *words]
            return link.host.attach(shell, terminal=terminal)

    def evaluate(self) -> Evaluation:
        """The COCO figures of an object detector's newest checkpoint."""
        from cloudtrain.verbs.detector import evaluate

        with self._anywhere() as (link, config):
            return evaluate(link, config)

    def export(self, format: str = "saved-model", image: StrPath | None = None) -> Export:
        """Write an object detector's newest checkpoint as a model, and try it on `image`."""
        from cloudtrain.verbs.detector import export

        with self._anywhere() as (link, config):
            return export(link, config, format.lower(), Path(image) if image else None)

    @staticmethod
    @explained()
    def dataset(source: StrPath, out: StrPath = "data", **options: Any) -> "Dataset":
        """Turn labelled photos into TFRecords. It needs no project."""
        from cloudtrain.dataset import convert

        return convert(Path(source), Path(out), **{"console": Console(), **options})

    @contextlib.contextmanager
    def _anywhere(self) -> Iterator[tuple["Link", "Config"]]:
        """The project's machine or, if it has none, this computer for the time being."""
        from cloudtrain.config import Machine

        config = self._config()
        with self._changing() as state:
            if state.record.machine is None:
                # The setup command was written for a machine that is given back afterwards.
                keys = {"name": "borrowed", "machine": Machine(gpu="none"), "setup": None}
                if config.machine.provider != "local" and not (config.python or "3")[0].isdigit():
                    keys["python"] = None
                config = config.model_copy(update=keys)
            with self._link(state, config, new=True) as link:
                yield link, config

    def _config(self) -> "Config":
        from cloudtrain.config import load_config

        if not (self.root / CONFIG_FILE).is_file():
            raise UsageError(f"{self.root / CONFIG_FILE} is missing. Run `cloudtrain init`.")
        with explained():
            return load_config(self.root / CONFIG_FILE)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[State]:
        with explained():
            state = State(self.root)
            with state.locked():
                yield state

    def _link(self, state: State, config: "Config | None" = None, *, new: bool = False) -> "Link":
        from cloudtrain.link import Link

        machine, settings = state.record.machine, config.machine.model_dump() if config else {}
        if machine is None and config and new:
            name = state.name_machine(config.name or self.root.name)
            machine = MachineRecord(config.machine.provider, name, settings)
        if machine is None:
            raise CloudtrainError("The project has no machine. Run `cloudtrain up` first.")
        link = Link(machine, state, self.console)
        if config:
            link.provider.adopt(settings)
            machine.mirrors = config.mirrors.model_dump(exclude_none=True)
            state.record.outputs, state.record.checkpoints = config.outputs, config.checkpoints
        return link

    def _attend(self, link: "Link", run: Run, *, detach: bool) -> Run:
        from cloudtrain.verbs.follow import show_log

        if detach:
            self.console.say(reports.detached(link.provider.bill()))
            return run
        with self._attached(link):
            run = show_log(link, run.id, self.console.log, follow=True).run
        self.console.say(f"The job {reports.outcome(run)}.")
        return run

    @contextlib.contextmanager
    def _attached(self, link: "Link") -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.console.say("\n" + reports.detached(link.provider.bill()))
            raise
        finally:
            self.console.end_log()
