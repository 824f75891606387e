"""The project's machine, or the one that `up` would use, through a link that installs nothing."""

import contextlib
import posixpath
from itertools import pairwise

from cloudtrain.basics.words import size_text
from cloudtrain.client.link import Link
from cloudtrain.client.session import NoAgentError, Session
from cloudtrain.config import Config, Machine
from cloudtrain.doctor import framework, hardware
from cloudtrain.doctor.deadline import asking_aws
from cloudtrain.doctor.findings import Findings
from cloudtrain.doctor.laptop import FULL, TIGHT
from cloudtrain.errors import CloudtrainError, UnreachableError
from cloudtrain.infra.data_orders import is_own_copy
from cloudtrain.recipes import driver, gpu
from cloudtrain.recipes.probe import Facts, UnwritableError, probe
from cloudtrain.recipes.running import Python, Runner, runner_on
from cloudtrain.recipes.site import Site
from cloudtrain.recipes.stacks import Stack
from cloudtrain.state import MachineRecord, State
from cloudtrain.verbs.software import fingerprint

_DISK = 'd=$1; until [ -e "$d" ] || [ -z "$d" ]; do d=${d%/*}; done; df -Pk "$d/"'
# Roughly what a stack takes, with its downloads.
_STACK_BYTES, _CUDA_BYTES = 3e9, 5e9


def check(findings: Findings, state: State, config: Config | None, data_size: int) -> None:
    record, settings = state.record.machine, config.machine.model_dump() if config else {}
    if not record and settings["provider"] == "aws":
        findings.add("login", "skipped", "nothing is rented; `up` checks the GPU that it gets")
        return
    machine = record or MachineRecord(settings["provider"], "unnamed", settings)
    with findings.checking("login"), Link(machine, state, findings.console) as link:
        if record and config:
            # If that fails, the machine on record is looked at.
            with findings.checking("settings"), contextlib.suppress(UnreachableError):
                link.provider.adopt(settings)
        if link.provider.rents and not _is_open(findings, link):
            return
        facts = _probe(findings, link)
        _Visit(findings, link, facts, config).run(data_size)
        if link.provider.nodes > 1:
            _other_nodes(findings, link)


def _other_nodes(findings: Findings, first: Link) -> None:
    # Of rented ones, AWS has just said that all are running.
    for record in () if first.provider.rents else first.provider.other_nodes():
        name = f"node {record.rank}"
        with findings.checking(name), Link(record, first.state, findings.console) as link:
            link.host.run(["true"], timeout=30)
            findings.add(name, "ok", f"the login to {link.provider.label} works")
    findings.add("nodes", "skipped", "GPU, software and disk are checked on the first node alone")


def _is_open(findings: Findings, link: Link) -> bool:
    from cloudtrain.infra.resources import firewall
    from cloudtrain.providers.aws import AwsProvider

    provider = link.provider
    assert isinstance(provider, AwsProvider)
    status = asking_aws(provider.condition)
    if status.state != "ready":
        found = f"{provider.label} is not running"
        findings.add(
            "login", "skipped" if status.state == "stopped" else "warning", found, status.detail
        )
        return False

    def admitted() -> bool:
        groups = firewall.admitted(provider.cloud).values()
        with contextlib.suppress(UnreachableError):
            return provider.client_range(provider.cloud) in set[str]().union(*groups)
        return True

    # Logging in from a new address would rewrite the security group.
    if not (is_open := asking_aws(admitted)):
        found = f"{provider.label} does not admit this computer's new address yet"
        findings.add("login", "warning", found, "Run `cloudtrain status`, which lets it in.")
    return is_open


def _probe(findings: Findings, link: Link) -> Facts:
    host = link.host
    findings.add("login", "ok", link.provider.label)
    with findings.console.working("Looking at the machine", announce=False):
        try:
            return probe(host, link.provider.base_folder, hardware.DRIVER_SECONDS)
        except UnwritableError as error:
            findings.add_error("folder", error)
            return probe(host, "/tmp", hardware.DRIVER_SECONDS)


class _Visit:
    def __init__(self, findings: Findings, link: Link, facts: Facts, config: Config | None) -> None:
        self._findings, self._link, self._facts, self._config = findings, link, facts, config
        self._site = Site(link.host, facts, link.console, {})
        self._run: Runner = runner_on(link.host, facts.login)
        self._wanted = Machine.model_construct(**link.machine.settings).wanted_gpu
        self._wants_gpu = self._wanted.name != "none" and hardware.has_nvidia(facts)

    def run(self, data_size: int) -> None:
        findings, config, choice, stack = self._findings, self._config, None, None
        with findings.checking("GPU"):
            choice = self._gpu()
        if self._wants_gpu:
            with findings.checking("driver"):
                self._driver(choice)
        if config and choice:
            with findings.checking("stack"):
                stack = config.choose_stack(choice.target)
        with findings.checking("software"):
            if self._link.machine.prepared:
                self._installed(stack)
            else:
                self._not_installed(stack)
        with findings.checking("data"):
            self._data()
        with findings.checking("disk"):
            self._disk(stack, data_size)

    def _gpu(self) -> gpu.Choice | None:
        facts, found = self._facts, hardware.describe(self._facts)
        silent = facts.driver_hangs or bool(facts.cards)
        if self._wants_gpu and silent and not facts.architectures:
            fix = "See what `nvidia-smi` says there; `up` needs to know the architecture."
            self._findings.add("GPU", "warning", found, fix)
            return None
        choice = gpu.choose(facts, *self._wanted)
        self._findings.add("GPU", "ok", found if choice.target else f"{found}; trains on the CPU")
        return choice

    def _driver(self, choice: gpu.Choice | None) -> None:
        if hardware.note_driver(self._findings, self._facts) or not (choice and choice.target):
            return
        may_install = not self._link.provider.in_place
        steps = [*driver.plan(self._site, choice.target.architecture, may_install=may_install)]
        found = self._facts.driver_error or "none yet"
        fix = f"Run `cloudtrain up`. Its first step: {steps[0].what}."
        self._findings.add(
            "driver", "failed" if self._link.machine.prepared else "warning", found, fix
        )

    def _not_installed(self, stack: Stack | None) -> None:
        findings, facts = self._findings, self._facts
        if stack:
            findings.add("software", "skipped", f"not set up yet; `up` installs {stack.label}")
        if stack and stack.interpreter:
            python = Python(self._run, [self._site.expand(stack.interpreter)], self._env)
            wants_gpu = self._wants_gpu and bool(facts.cards)
            framework.check(findings, framework.Subject(python, facts, wants_gpu, True, stack))
        elif self._wants_gpu and facts.cards and facts.pythons:
            python = Python(self._run, [facts.pythons[0].path], self._env)
            framework.check_driver_alone(findings, framework.Subject(python, facts, True, True))

    def _installed(self, stack: Stack | None) -> None:
        link, config = self._link, self._config
        agent, job_runs = self._agent()
        current = not config or link.machine.prepared == fingerprint(link.state.root, config)
        if not current:
            found = "the config has changed since it was installed"
            self._findings.add("software", "warning", found, "Run `cloudtrain up`.")
        # With "." for outputs, the agent makes no folder.
        execute = [*agent, "execute", link.provider.project_folder, link.work_folder, ".", ""]
        python = Python(self._run, [*execute, "python"], self._env)
        stack = stack if current else None
        subject = framework.Subject(python, self._facts, self._wants_gpu, True, stack, job_runs)
        framework.check(self._findings, subject)

    def _agent(self) -> tuple[list[str], bool]:
        """Its command, and whether a job runs. An older one will do, so that none is installed."""
        link = self._link
        serve = link.command("serve")
        start, folder = serve.index("serve"), posixpath.dirname(serve[0])
        listed = link.host.run(["ls", "-t", posixpath.dirname(folder)], timeout=30)
        for name in [
            posixpath.basename(folder),
            *([] if listed.exit_code else listed.text.split()),
        ]:
            other = posixpath.join(posixpath.dirname(folder), name)
            agent = [word.replace(folder, other) for word in serve[:start]]
            with (
                contextlib.suppress(NoAgentError),
                contextlib.closing(Session(link.host, agent + serve[start:])) as session,
            ):
                run = session.service.latest_run()
                return agent, bool(run and run.state == "running")
        raise CloudtrainError("The agent does not start there. Run `cloudtrain up`.")

    @property
    def _env(self) -> dict[str, str]:
        """The config's, as the next job gets it. The agent puts the two paths together."""
        env = self._config.env if self._config else {}
        return {k: v for k, v in env.items() if k not in ("PATH", "LD_LIBRARY_PATH")}

    def _data(self) -> None:
        link = self._link
        for place, source in self._config.data.items() if self._config else ():
            if "://" in source or (link.provider.in_place and is_own_copy(link.state.root / place)):
                continue
            if link.host.run(["test", "-e", self._site.expand(source)], timeout=30).exit_code:
                found = f"{place}: there is no {source} on the machine"
                self._findings.add("data", "failed", found, "Correct it under `data`.")
            else:
                self._findings.add("data", "ok", f"{place}: {source} is there")

    def _disk(self, stack: Stack | None, data_size: int) -> None:
        link = self._link
        answer = self._run(["bash", "--norc", "-c", _DISK, "disk", self._facts.root], 30)
        # Before its percentage comes what is free, in KiB.
        fields = answer.text.split() if answer and not answer.exit_code else []
        free = [int(a) << 10 for a, b in pairwise(fields) if a.isdecimal() and b.endswith("%")]
        if not free:
            self._findings.add("disk", "skipped", "unknown: `df` does not tell")
            return
        needed, found = 0.0, f"{size_text(free[0])} free"
        if not link.machine.prepared:
            needed += data_size + _STACK_BYTES * bool(stack and stack.version)
            # PyPI's PyTorch brings CUDA to any machine.
            with_cuda = stack and (stack.release or any("nvidia-" in pin for pin in stack.pins))
            needed += _CUDA_BYTES * bool(with_cuda)
        if free[0] >= needed + TIGHT:
            self._findings.add("disk", "ok", found)
            return
        found += f", and `up` needs about {size_text(needed)}" if needed else ""
        key = {"ssh": "`machine.dir`", "aws": "`machine.disk`"}.get(link.machine.provider)
        fix = f"Free some space, or choose a larger disk with {key or 'CLOUDTRAIN_HOME'}."
        self._findings.add("disk", "failed" if free[0] < needed + FULL else "warning", found, fix)
