"""Getting the machine, and the software on it, to where the config says."""

from cloudtrain.config import Config
from cloudtrain.link import Link
from cloudtrain.local_files import local_tree, project_files
from cloudtrain.recipes import agent as agent_recipe
from cloudtrain.recipes.data import download_size
from cloudtrain.results import Up
from cloudtrain.transfer.manifest import total_size
from cloudtrain.verbs.software import Software
from cloudtrain.verbs.train import plan_job


def up(link: Link, config: Config, *, yes: bool) -> Up:
    state, machine, software = link.state, link.machine, Software(link, config)
    changed = link.provider.acquire(config, yes=yes, data_size=_check_here(software))
    # A pin that can't work on this GPU is refused before anything is installed.
    software.stack  # noqa: B018
    changed |= software.install_driver(yes=yes)
    # Only now, so that a mistyped address leaves no record.
    machine.root = link.site.facts.root
    state.record.machine = machine
    state.save()

    link.provider.limit(link.host, config)
    changed |= software.prepare()
    lead = "Ready" if changed else "Already up; nothing changed"
    link.console.say(f"{lead}: {link.provider.label} trains on {software.gpus.words}.")
    return Up(link.provider.condition(), changed, software.gpus.names)


def plan(link: Link, config: Config) -> list[str]:
    """What `up` would do. It only looks."""
    software, provider = Software(link, config), link.provider
    if (lines := provider.preview(config, data_size=_check_here(software))) is not None:
        extras = [f"Getting {order.place}" for order in software.orders]
        extras += [f"Installing {config.requirements}"] if config.requirements else []
        return [*lines, *extras, *(["Running the setup command"] if config.setup else [])]
    link.machine.root = link.site.facts.root
    steps = [
        *software.driver_steps(),
        *agent_recipe.plan(link.site, backs_up=provider.rents),
        *software.project_steps(),
    ]
    return [
        f"Using {provider.label}, which trains on {software.gpus.words}",
        *(dict.fromkeys(step.what for step in steps) or ["Nothing to install"]),
    ]


def _check_here(software: Software) -> int:
    """Find every mistake that needs no machine. For renting, returns the size of what it gets."""
    link, config = software.link, software.config
    with link.console.working("Reading the project", announce=False):
        plan_job(link.state.root, config, ())
        software.orders  # noqa: B018
        if link.provider.rents:
            files = project_files(local_tree(link.state), config)
            return total_size(files) + download_size(software.orders)
    return 0
