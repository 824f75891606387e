"""Getting the machine, and the software on it, to where the config says."""

from pathlib import Path

from cloudtrain.config import Config
from cloudtrain.errors import CloudtrainError
from cloudtrain.link import Link
from cloudtrain.local_files import local_tree, project_files
from cloudtrain.recipes import gpu, setup_command
from cloudtrain.recipes.environment import Environment
from cloudtrain.recipes.stacks import find_stack
from cloudtrain.results import Up
from cloudtrain.transfer.manifest import total_size
from cloudtrain.verbs.upload import upload_project


def up(link: Link, config: Config, *, yes: bool) -> Up:
    state, machine = link.state, link.machine
    size = 0
    if link.provider.rents:
        # What can't be uploaded fails here, before renting.
        with link.console.working("Reading the project", announce=False):
            size = total_size(project_files(local_tree(state)))
    changed = link.provider.acquire(config, yes=yes, upload_size=size)
    gpus = gpu.choose(link.site, *config.machine.wanted_gpu)
    # Only now, so that a mistyped address leaves no record.
    machine.root = link.site.facts.root
    state.record.machine = machine
    state.save()

    link.provider.limit(link.host, config)
    changed |= prepare(link, config)
    where = ", ".join(gpus) or "the CPU"
    if not gpus and config.machine.gpu != "none":
        where += ", since it has no NVIDIA GPU"
    lead = "Ready" if changed else "Already up; nothing changed"
    link.console.say(f"{lead}: {link.provider.label} trains on {where}.")
    return Up(link.provider.condition(), changed, gpus)


def fingerprint(root: Path, config: Config) -> str:
    """Changes when the software must be looked at again."""
    parts = (config.stack, config.machine.gpu, config.requirements, config.setup)
    return setup_command.fingerprint(root, " ".join(filter(None, parts)))


def prepare(link: Link, config: Config) -> bool:
    """Install what is missing, and return whether anything was."""
    site, machine, root = link.site, link.machine, link.state.root
    changed = link.install_agent()
    agent, execute = link.agent, link.command("execute")
    has_gpu = bool(gpu.choose(site, *config.machine.wanted_gpu))
    stack, wanted = find_stack(config.stack, gpu=has_gpu), fingerprint(root, config)

    if (run := agent.latest_run()) and run.state == "running":
        if machine.prepared != wanted:
            raise CloudtrainError(
                "The stack, requirements or setup have changed, but a job is running on the old "
                "ones. Stop it with `cloudtrain stop`, then run `cloudtrain up` again."
            )
        return changed
    agent.configure(config.env, site.facts.login)
    changed |= upload_project(link)

    folder = f"{link.provider.project_folder}/env"
    environment = Environment(site, folder, link.work_folder, stack, config.requirements)
    if steps := list(environment.plan()):
        _mark(link, None)
        site.carry_out(steps)
    if config.setup:
        version = setup_command.fingerprint(root, config.setup)
        if steps := list(setup_command.plan(site, execute, folder, config.setup, version)):
            _mark(link, None)
            if not link.provider.in_place:
                agent.before_setup()
            site.carry_out(steps)
            if not link.provider.in_place:
                agent.after_setup()
    if machine.prepared == wanted:
        return changed
    # Last, since any install may have replaced a part of the framework.
    gpu.check(site, execute, stack, gpu=has_gpu)
    _mark(link, wanted)
    return True


def _mark(link: Link, prepared: str | None) -> None:
    link.machine.prepared = prepared
    link.state.save()
