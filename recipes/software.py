"""The recipes in their order, from the driver to the check that the GPU really computes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from cloudtrain.errors import CloudtrainError
from cloudtrain.recipes import data, detection, driver, gpu, setup_command
from cloudtrain.recipes.environment import Environment
from cloudtrain.recipes.site import Site, Step
from cloudtrain.recipes.stacks import Stack, choose_stack, parse_stack
from cloudtrain.records.needs import Needs, Order


class SetupWatcher(Protocol):
    """Notes the files that the setup command writes."""

    def before_setup(self) -> None: ...

    def after_setup(self) -> None: ...


@dataclass
class Software:
    site: Site
    needs: Needs
    home: str
    work: str
    command: Callable[[str], list[str]]  # that of one of the agent's verbs

    @property
    def gpus(self) -> gpu.Choice:
        return gpu.choose(self.site.facts, *self.needs.gpu)

    @property
    def stack(self) -> Stack:
        """Raises ValueError."""
        needs = self.needs
        return choose_stack(parse_stack(needs.stack), needs.python, self.gpus.target, needs.demand)

    @cached_property
    def environment(self) -> Environment:
        needs, folder = self.needs, f"{self.home}/env"
        return Environment(
            self.site, folder, self.work, self.stack, needs.requirements, needs.versions
        )

    def driver_steps(self, *, may_install: bool) -> list[Step]:
        choice = self.gpus
        if not (choice.needs_driver and choice.target):
            return []
        return [*driver.plan(self.site, choice.target.architecture, may_install=may_install)]

    def require_driver(self) -> None:
        """After an install, with the site probed anew."""
        if self.gpus.needs_driver:
            raise CloudtrainError(
                f"The new driver does not load on {self.site.host.name} "
                f"({self.site.facts.driver_error or 'there is no nvidia-smi'}). If Secure Boot is "
                f"on, turn it off or enrol the module's key; {gpu.OR_CPU}"
            )

    def project_steps(
        self, orders: list[Order], secrets: dict[str, str], agent: SetupWatcher | None
    ) -> Iterator[Step]:
        site, needs, stack, environment = self.site, self.needs, self.stack, self.environment
        yield from environment.plan()
        if stack.spec.row.detection:
            yield from detection.plan(environment)
        yield from data.plan(site, self.command("data"), self.work, orders)
        if needs.setup:
            execute, version = self.command("execute"), needs.setup_version
            for step in setup_command.plan(environment, execute, needs.setup, version, secrets):
                yield _noting_its_files(step, agent) if agent else step

    def check(self) -> None:
        """Last, since any install may have replaced a part of the framework."""
        gpu.check(self.site, self.command("execute"), self.stack, gpu=bool(self.gpus.target))


def _noting_its_files(step: Step, agent: SetupWatcher) -> Step:
    def apply() -> None:
        agent.before_setup()
        step.apply()
        agent.after_setup()

    return replace(step, apply=apply)
