"""The Python API: each method is one command."""

import contextlib
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cloudtrain.client.workspace import Workspace, find_root
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UnreachableError, UsageError, explained
from cloudtrain.records.results import (
    CheckpointInfo,
    Down,
    Evaluation,
    Export,
    Fetched,
    Listed,
    Log,
    MachineStatus,
    Status,
    Up,
)
from cloudtrain.records.runs import STOP_SECONDS, Run
from cloudtrain.spending import costs
from cloudtrain.state import Visit
from cloudtrain.wording import summaries

if TYPE_CHECKING:
    from cloudtrain.dataset import Dataset
    from cloudtrain.doctor import Diagnosis
    from cloudtrain.report import Report
    from cloudtrain.verbs.bench import Bench
    from cloudtrain.verbs.board import Board
    from cloudtrain.verbs.offers import Offering

StrPath = str | os.PathLike[str]

# The verbs are imported where they are used, so that `--help` and `status` start at once.


class Project:
    """The project at `path` or above it. Methods raise CloudtrainError."""

    def __init__(self, path: StrPath = ".", console: Console | None = None) -> None:
        self.root = find_root(_path(path).resolve())
        self.console = console or Console()
        self._space = Workspace(self.root, self.console)

    @classmethod
    @explained()
    def init(
        cls,
        path: StrPath = ".",
        template: str | None = None,
        console: Console | None = None,
    ) -> "Project":
        """Start a project from a template, or add a config to a folder that has code."""
        from cloudtrain.verbs.scaffold import scaffold

        scaffold(_path(path), template, console or Console())
        return cls(path, console)

    @classmethod
    @explained()
    def by_id(cls, id: str, path: StrPath = ".", console: Console | None = None) -> "Project":
        """The project of a machine that `status_all` lists, for `status`, `fetch` and `down`.

        If its folder is not on this computer, the results go to `path`, or the project above it.
        """
        from cloudtrain.verbs.everywhere import find

        project, root, regions = cls.__new__(cls), _path(path).resolve(), []
        with contextlib.suppress(UsageError):
            root = find_root(root)
            regions = Workspace(root, Console()).config().machine.regions
        state = find(id, root, regions)
        project.root, project.console = state.root, console or Console()
        visit = state if isinstance(state, Visit) else None
        project._space = Workspace(state.root, project.console, visit)
        return project

    @staticmethod
    @explained()
    def status_all(console: Console | None = None) -> list[Listed]:
        """Every machine in this computer's records, and in the AWS account."""
        from cloudtrain.verbs.everywhere import list_all

        return list_all(console or Console())

    def up(
        self,
        *,
        yes: bool = False,
        dry_run: bool = False,
        time: str | None = None,
        budget: str | float | None = None,
    ) -> Up:
        """Get the machine and install its software. `yes` agrees to renting.

        `time` counts from now, and `budget` is the new total.
        """
        from cloudtrain.providers.wishes import Wishes
        from cloudtrain.verbs.up import plan, up

        config = self._space.config()
        with self._space.changing() as state, self._space.link(state, config, new=True) as link:
            wishes = Wishes(link.machine, config, time=time, budget=budget)
            if dry_run:
                now = link.provider.condition() if state.record.machine else MachineStatus("none")
                return Up(now, False, [], plan(link, config, wishes))
            with link.minding_the_bill():
                return up(link, config, wishes, yes=yes)

    def train(
        self,
        *,
        resume: bool = False,
        fresh: bool = False,
        detach: bool = False,
        args: Sequence[str] = (),
    ) -> Run:
        """Upload what changed, start the job and, unless detached, show its log until it ends."""
        from cloudtrain.verbs.follow import attend
        from cloudtrain.verbs.train import start

        if resume and fresh:
            raise UsageError("--resume and --fresh exclude each other. Choose one.")
        config = self._space.config()
        with contextlib.ExitStack() as unlocked:
            with self._space.changing() as state:
                link = unlocked.enter_context(self._space.link(state, config))
                with link.minding_the_bill():
                    run = start(link, config, resume=resume, fresh=fresh, args=_words(args))
            return attend(link, run, detach=detach)

    def fetch(self, *, all: bool = False) -> Fetched:
        """Bring home results and the newest complete checkpoint; with `all`, everything."""
        from cloudtrain.transfer.harvest import Scope
        from cloudtrain.verbs import fetch

        with self._space.changing() as state, self._space.link(state) as link:
            try:
                origin = fetch.from_machine(link)
            except UnreachableError:
                if not (backup := fetch.from_backup(link)):
                    raise
                self.console.say("The machine can't be asked, so this comes from its backup.")
                origin = backup
            result = fetch.fetch(link, origin, Scope(older_checkpoints=all, leftovers=all))
        self.console.say(summaries.fetched(result))
        return result

    def down(self, *, yes: bool = False, newest: bool = False, discard: bool = False) -> Down:
        """Stop the job, fetch everything, then give the machine back."""
        from cloudtrain.verbs.down import down

        if newest and discard:
            raise UsageError("--newest and --discard exclude each other. Choose one.")
        with self._space.changing() as state:
            if state.record.machine is None:
                self.console.say("The project has no machine, so there is nothing to give back.")
                return Down(str(self.root / state.record.outputs))
            with self._space.link(state) as link, link.minding_the_bill():
                result = down(link, yes=yes, newest=newest, discard=discard)
        home = f" The results are in {result.outputs}." if Path(result.outputs).exists() else ""
        self.console.say(f"Done with {link.provider.summary}.{home}")
        if total := costs.total(result, rented=link.provider.rents):
            self.console.say(total)
        return result

    def run(
        self,
        *,
        yes: bool = False,
        detach: bool = False,
        time: str | None = None,
        budget: str | float | None = None,
        args: Sequence[str] = (),
    ) -> Run:
        """`up`, `train --resume` and `down`. Detached, it ends once the job has started."""
        from cloudtrain.verbs.follow import attend

        self.up(yes=yes, time=time, budget=budget)
        run = self.status().run
        if run and run.state == "running":
            self.console.say(
                "The job is running already" + ", with its own arguments" * bool(args) + "."
            )
            with self._space.link(self._space.state()) as link:
                run = attend(link, run, detach=detach)
        else:
            run = self.train(resume=True, detach=detach, args=args)
        if not detach:
            self.down(yes=yes)
        return run

    @explained()
    def status(self) -> Status:
        """The state of the machine and of the latest run."""
        state = self._space.state()
        if state.record.machine is None:
            return Status(MachineStatus("none"), state.last_run)
        from cloudtrain.verbs.status import status

        with self._space.link(state) as link:
            return status(link)

    def watch(self) -> Iterator[Status]:
        """The status every few seconds, until the job has ended."""
        from cloudtrain.verbs.status import watch

        with explained():
            if (state := self._space.state()).record.machine is None:
                yield self.status()
                return
            with self._space.link(state) as link:
                yield from watch(link)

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
        from cloudtrain.verbs.follow import LogRequest, show_latest_log

        if min(tail or 0, offset) < 0 or (offset and tail is not None):
            raise UsageError("Give either --tail or --offset, as a number from 0.")
        state, wish = (
            self._space.state(),
            LogRequest(write or self.console.log, follow, offset, tail),
        )
        with self._space.link_if_any(state) as link:
            return show_latest_log(state, link, self.console, wish)

    @explained()
    def checkpoints(self) -> list[CheckpointInfo]:
        """Every checkpoint, newest first: here, on the machine and in the bucket."""
        from cloudtrain.verbs.inventory import inventory

        state = self._space.with_outputs()
        with self._space.link_if_any(state) as link:
            return inventory(state, link)

    def stop(self, *, grace: float = STOP_SECONDS) -> Run | None:
        """Send the job SIGTERM, and SIGKILL if it is still there after `grace` seconds."""
        from cloudtrain.verbs.stop import stop

        if not 0 <= grace <= 3600:
            raise UsageError(f"--grace is {grace:g}. Give 0 to 3600 seconds.")
        with explained(), self._space.link(self._space.state()) as link:
            return stop(link, grace)

    @explained()
    def ssh(self, command: Sequence[str] = (), forward: Sequence[str] = (), node: int = 0) -> int:
        """Run a command, or a shell, where and as the job runs. Returns its exit code."""
        from cloudtrain.hosts.tunnel import parse_forward
        from cloudtrain.verbs.shell import shell

        forwards = [parse_forward(each) for each in _words(forward)]
        with self._space.link_for_login() as link:
            return shell(
                link.node(node), [command] if isinstance(command, str) else command, forwards
            )

    @explained()
    def ssh_config(self, node: int = 0) -> str:
        """A block for ~/.ssh/config, with which other programs reach the machine."""
        from cloudtrain.verbs.shell import ssh_config

        with self._space.link_for_login(lasting=True) as link:
            return ssh_config(link.node(node))

    @contextlib.contextmanager
    def tensorboard(self, *, port: int | None = None) -> "Iterator[Board]":
        """TensorBoard at a port of this computer, for as long as the context is open."""
        from cloudtrain.verbs.board import board

        with contextlib.ExitStack() as stack:
            with explained():
                state = self._space.with_outputs()
                link = stack.enter_context(self._space.link_if_any(state))
                mirrors = link.machine.mirrors if link else self._space.mirrors()
                folder = self.root / state.record.outputs
                shown = stack.enter_context(board(link, folder, mirrors, self.console, port))
            yield shown

    @explained()
    def report(self, out: StrPath | None = None) -> "Report":
        """Write one HTML file on the training. With a machine, it fetches first."""
        from cloudtrain.report import write_report

        if self._space.state().record.machine:
            try:
                self.fetch()
            except CloudtrainError as error:
                self.console.say(f"The report shows only what was fetched before. {error}")
        return write_report(self._space.with_outputs(), self.console, _path(out) if out else None)

    def bench(self) -> "Bench":
        """Time a small training on the machine's CPU and on each of its GPUs."""
        from cloudtrain.verbs.bench import bench

        config = self._space.config()
        with self._space.changing() as state, self._space.link(state, config) as link:
            return bench(link, config)

    @staticmethod
    @explained()
    def offers(
        *,
        gpu: str | None = None,
        gpu_memory: str | float | None = None,
        count: int | None = None,
        region: str | Sequence[str] | None = None,
        spot: bool = False,
        hours: str | float | None = None,
        buy: str | float | None = None,
        watts: float | None = None,
        electricity: str | float | None = None,
        console: Console | None = None,
    ) -> "list[Offering]":
        """AWS's GPU machines, cheapest first. It needs no project and no credentials."""
        from cloudtrain.verbs.offers import offers

        return offers(
            gpu=gpu,
            gpu_memory=gpu_memory,
            count=count,
            region=region,
            spot=spot,
            hours=hours,
            buy=buy,
            watts=watts,
            electricity=electricity,
            console=console or Console(),
        )

    @staticmethod
    @explained()
    def doctor(path: StrPath = ".", console: Console | None = None) -> "Diagnosis":
        """Check this computer and, in a project, its config, account and machine."""
        from cloudtrain.doctor import examine

        return examine(_path(path).resolve(), console or Console())

    def evaluate(self) -> Evaluation:
        """The COCO figures of an object detector's newest checkpoint."""
        from cloudtrain.verbs.detector import evaluate

        with self._space.anywhere() as (link, config):
            return evaluate(link, config)

    def export(self, format: str = "saved-model", image: StrPath | None = None) -> Export:
        """Write an object detector's newest checkpoint as a model, and try it on `image`."""
        from cloudtrain.verbs.detector import export

        with self._space.anywhere() as (link, config):
            return export(link, config, format.lower(), _path(image) if image else None)

    @staticmethod
    @explained()
    def dataset(
        source: StrPath,
        out: StrPath = "data",
        *,
        format: str | None = None,
        validation: float = 0.2,
        seed: int = 0,
        skip_bad: bool = False,
        console: Console | None = None,
    ) -> "Dataset":
        """Turn labelled photos into TFRecords. It needs no project."""
        from cloudtrain.dataset import convert

        return convert(
            _path(source),
            _path(out),
            format=format,
            validation=validation,
            seed=seed,
            skip_bad=skip_bad,
            console=console or Console(),
        )


def _path(path: StrPath) -> Path:
    return Path(path).expanduser()


def _words(given: Sequence[str]) -> list[str]:
    """One string is meant as it would be typed, not letter by letter."""
    return shlex.split(given) if isinstance(given, str) else [str(word) for word in given]
