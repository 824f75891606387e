"""Setting a machine up from the client: the recipes, with the upload between them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from cloudtrain.agent.service import Situation
from cloudtrain.client.link import Link
from cloudtrain.config import Config
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra import data_orders
from cloudtrain.recipes import gpu, requirements, setup_command
from cloudtrain.recipes.software import Software
from cloudtrain.records.needs import Needs, Order
from cloudtrain.transfer.manifest import hash_block
from cloudtrain.verbs.upload import Scan, upload_project


def fingerprint(root: Path, config: Config) -> str:
    """Changes when the software must be looked at again."""
    parts = [
        config.model_dump_json(include={"stack", "python", "data", "mirrors"}),
        config.machine.gpu,
        config.env.get("JAX_PLATFORMS"),  # it can hide a GPU
        config.requirements and requirements.read(root / config.requirements),  # with includes
        setup_command.fingerprint(root, f"{config.setup or ''}\n'{config.requirements}'"),
    ]
    return hash_block(ascii(parts).encode()).hex()


def needs(root: Path, config: Config) -> Needs:
    return Needs(
        config.stack,
        config.python,
        config.machine.wanted_gpu,
        config.requirements,
        config.setup,
        setup_command.fingerprint(root, config.setup or ""),
        config.data,
        config.mirrors.model_dump(exclude_none=True),
        demand=config.demand,
    )


@dataclass
class Setup:
    link: Link
    config: Config

    @property
    def software(self) -> Software:
        link, site = self.link, self.link.site
        link.machine.root = link.machine.root or site.facts.root
        wanted = needs(link.state.root, self.config)
        return Software(site, wanted, link.provider.project_folder, link.work_folder, link.command)

    @cached_property
    def orders(self) -> list[Order]:
        root, wanted = self.link.state.root, self.config.data
        if self.link.provider.in_place:
            wanted = {p: s for p, s in wanted.items() if not data_orders.is_own_copy(root / p)}
        return data_orders.orders(wanted, next(iter(self.config.machine.regions), None))

    def install_driver(self, *, yes: bool) -> bool:
        link = self.link
        if not (steps := self.software.driver_steps(may_install=not link.provider.in_place)):
            return False
        if not link.provider.rents:
            question = (
                f"Install the NVIDIA driver on {link.provider.label}, and reboot it if need be?"
            )
            link.console.confirm(question, yes=yes)
        link.site.carry_out(steps)
        link.hang_up()
        self.software.require_driver()
        return True

    def prepare(self, scan: Scan, *, check: bool = True) -> bool:
        """Install what is missing above the driver, and return whether anything was."""
        link, config, software = self.link, self.config, self.software
        config.choose_stack(software.gpus.target)
        if software.gpus.needs_driver:
            raise CloudtrainError("The machine's NVIDIA driver does not work. Run `cloudtrain up`.")
        there, wanted = link.lock(with_files=True), fingerprint(link.state.root, config)
        if there.is_busy:
            if link.machine.prepared != wanted:
                raise CloudtrainError(
                    "The config asks for other software or data than the running job has. "
                    "Stop it with `cloudtrain stop`, then run `cloudtrain up` again."
                )
            return False
        link.agent.configure(config.env, link.site.job_variables)
        changed = self._install(software, partial(upload_project, link, scan, there))
        if link.machine.prepared == wanted:
            return changed
        if check:
            software.check()
        link.machine.gpus = len(software.gpus.names)
        self._mark(wanted)
        return True

    def _install(self, software: Software, upload: Callable[[], bool]) -> bool:
        """Returns whether any file had changed."""
        link, config = self.link, self.config
        secrets = config.read_secrets() if config.setup else {}
        plan = software.project_steps(
            self.orders, secrets, None if link.provider.in_place else link.agent
        )
        # What a machine that was set up before lacks shows only once the files are there.
        used = link.provider.in_place or link.machine.prepared or link.machine.touched
        early = not used and software.environment.is_new
        changed = not early and upload()
        if steps := list(plan):
            self._mark(None)
        if early:
            tracks = [[s for s in steps if s.track == track] for track in ("stack", "data")]
            works = [partial(link.site.carry_out, track) for track in tracks]
            with link.console.meanwhile("Installing", works):
                changed = upload()
        link.site.carry_out(step for step in steps if not (early and step.track))
        return changed

    def _mark(self, prepared: str | None) -> None:
        self.link.machine.prepared = prepared
        self.link.state.save()


def bring_up_to_date(link: Link, config: Config, there: Situation, scan: Scan) -> None:
    if there.has_environment and link.machine.prepared == fingerprint(link.state.root, config):
        if link.machine.has_gpu:
            link.agent.configure(config.env, None)
            gpu.check_still_there(link.host, link.command("execute"))
        upload_project(link, scan, there)
    else:
        # On a borrowed local host no job will run, so nothing needs the framework's check.
        link.install_agent()
        Setup(link, config).prepare(scan, check=link.machine is link.state.record.machine)
