"""The recipes in their order, from the driver to the check that the GPU really computes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from cloudtrain.agent.data import Order
from cloudtrain.config import Config
from cloudtrain.errors import CloudtrainError
from cloudtrain.link import Link
from cloudtrain.recipes import data, detection, driver, gpu, setup_command
from cloudtrain.recipes.environment import Environment
from cloudtrain.recipes.site import Step
from cloudtrain.recipes.stacks import Stack
from cloudtrain.verbs.upload import upload_project


def fingerprint(root: Path, config: Config) -> str:
    """Changes when the software must be looked at again."""
    keys = config.model_dump_json(include={"stack", "python", "data", "mirrors"})
    files = setup_command.fingerprint(root, f"{config.setup or ''}\n'{config.requirements}'")
    return setup_command.fingerprint(root, f"{keys.encode().hex()} {config.machine.gpu} {files}")


@dataclass
class Software:
    link: Link
    config: Config

    @property
    def gpus(self) -> gpu.Choice:
        return gpu.choose(self.link.site.facts, *self.config.machine.wanted_gpu)

    @property
    def stack(self) -> Stack:
        return self.config.choose_stack(self.gpus.target)

    @cached_property
    def orders(self) -> list[Order]:
        root, wanted = self.link.state.root, self.config.data
        if self.link.provider.in_place:
            # The user's own copy is here already.
            wanted = {
                p: s
                for p, s in wanted.items()
                if (root / p).is_symlink() or not (root / p).exists()
            }
        return data.orders(wanted)

    def driver_steps(self) -> list[Step]:
        choice, may_install = self.gpus, not self.link.provider.in_place
        if not (choice.needs_driver and choice.target):
            return []
        return [*driver.plan(self.link.site, choice.target.architecture, may_install=may_install)]

    def project_steps(self) -> Iterator[Step]:
        link, config = self.link, self.config
        folder = f"{link.provider.project_folder}/env"
        environment = Environment(
            link.site, folder, link.work_folder, self.stack, config.requirements
        )
        yield from environment.plan()
        if self.stack.spec.row.detection:
            yield from detection.plan(environment)
        yield from data.plan(link.site, link.command("data"), link.work_folder, self.orders)
        if config.setup:
            version = setup_command.fingerprint(link.state.root, config.setup)
            execute, secrets = link.command("execute"), config.read_secrets()
            for step in setup_command.plan(environment, execute, config.setup, version, secrets):
                yield step if link.provider.in_place else self._noting_its_files(step)

    def install_driver(self, *, yes: bool) -> bool:
        link = self.link
        if not (steps := self.driver_steps()):
            return False
        if not link.provider.rents:
            question = (
                f"Install the NVIDIA driver on {link.provider.label}, and reboot it if need be?"
            )
            link.console.confirm(question, yes=yes)
        link.site.carry_out(steps)
        link.hang_up()
        if self.gpus.needs_driver:
            raise CloudtrainError(
                f"The new driver does not load on {link.provider.label} "
                f"({link.site.facts.driver_error or 'there is no nvidia-smi'}). If Secure Boot is "
                f"on, turn it off or enrol the module's key; {gpu.OR_CPU}"
            )
        return True

    def prepare(self, *, check: bool = True) -> bool:
        """Install what is missing above the driver, and return whether anything was."""
        link, config, stack = self.link, self.config, self.stack
        if self.gpus.needs_driver:
            raise CloudtrainError("The machine's NVIDIA driver does not work. Run `cloudtrain up`.")
        changed = link.install_agent()
        link.lock()
        wanted = fingerprint(link.state.root, config)
        if (run := link.agent.latest_run()) and run.state == "running":
            if link.machine.prepared != wanted:
                raise CloudtrainError(
                    "The config asks for other software or data than the running job has. "
                    "Stop it with `cloudtrain stop`, then run `cloudtrain up` again."
                )
            return changed
        link.agent.configure(config.env, link.site.job_variables)
        changed |= upload_project(link, config)
        if steps := list(self.project_steps()):
            self._mark(None)
            link.site.carry_out(steps)
        if link.machine.prepared == wanted:
            return changed
        # Last, since any install may have replaced a part of the framework.
        if check:
            gpu.check(link.site, link.command("execute"), stack, gpu=bool(self.gpus.target))
        link.machine.has_gpu = bool(self.gpus.target)
        self._mark(wanted)
        return True

    def _noting_its_files(self, step: Step) -> Step:
        def apply() -> None:
            self.link.agent.before_setup()
            step.apply()
            self.link.agent.after_setup()

        return replace(step, apply=apply)

    def _mark(self, prepared: str | None) -> None:
        self.link.machine.prepared = prepared
        self.link.state.save()
