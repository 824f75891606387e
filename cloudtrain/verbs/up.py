"""Getting the machine, and the software on it, to where the config says."""

from collections.abc import Callable
from functools import partial

from cloudtrain.client.link import Link
from cloudtrain.client.local_files import local_tree, project_files
from cloudtrain.config import Config
from cloudtrain.infra.data_orders import download_size
from cloudtrain.providers.wishes import Wishes
from cloudtrain.recipes import agent as agent_recipe
from cloudtrain.records.results import Up
from cloudtrain.spending import costs
from cloudtrain.transfer.manifest import total_size
from cloudtrain.verbs import limit
from cloudtrain.verbs.nodes import meet
from cloudtrain.verbs.software import Setup
from cloudtrain.verbs.train import plan_job
from cloudtrain.verbs.upload import Scan

# However short the idle limit is, there is this long to start a job.
_HOLD_SECONDS = 60


def up(link: Link, config: Config, wishes: Wishes, *, yes: bool) -> Up:
    state, machine, provider, setup = link.state, link.machine, link.provider, Setup(link, config)
    if not provider.rents:
        wishes.terms(provider.basis(), restart=False)
    started = provider.acquire(config, wishes, yes=yes, data_size=_check_here(setup))
    link.on_each(lambda node: _look_at(node, config), "Looking at the machines")
    # Only now, so that a mistyped address leaves no record.
    state.record.machine = machine
    state.save()

    def on_each(work: Callable[[Setup], bool]) -> bool:
        def do(node: Link) -> bool:
            return work(setup if node is link else Setup(node, config))

        return any(link.on_each(do, "Setting up the machines"))

    # The limits come first, so that they hold whatever fails after them.
    changed = on_each(lambda each: each.link.install_agent()) or started
    extended = limit.arm(link, wishes)
    if on_each(lambda each: each.install_driver(yes=yes)):
        changed = True
        limit.arm(link, wishes)  # a reboot has ended the guard
    changed |= on_each(partial(Setup.prepare, scan=Scan(link, config)))
    meet(link)
    spend, _ = limit.spend(link, reachable=True)
    if spend:
        link.on_each(lambda node: node.agent.hold(_HOLD_SECONDS), "Setting the limits")
        if extended:
            link.console.say(
                costs.allowance(
                    spend, spot=provider.spot, stops_machine=bool(machine.terms.stop_command)
                )
            )
    lead = "Ready" if changed or extended else "Already up; nothing changed"
    found = {node: Setup(node, config).software.gpus for node in (link, *link.others)}
    told = [f"{node.provider.label} trains on {gpus.words}" for node, gpus in found.items()]
    if link.others and len(words := {gpus.words for gpus in found.values()}) == 1:
        told = [f"each of the {len(found)} machines trains on {words.pop()}"]
    link.console.say(f"{lead}: {'; '.join(told)}.")
    names = [name for gpus in found.values() for name in gpus.names]
    return Up(provider.condition(), changed or extended, names, spend=spend)


def plan(link: Link, config: Config, wishes: Wishes) -> list[str]:
    """What `up` would do. It only looks."""
    setup, provider = Setup(link, config), link.provider
    if (lines := provider.preview(config, wishes, data_size=_check_here(setup))) is not None:
        extras = [f"Getting {order.place}" for order in setup.orders]
        extras += [f"Installing {config.requirements}"] if config.requirements else []
        return [*lines, *extras, *(["Running the setup command"] if config.setup else [])]
    plans = link.on_each(lambda node: _plan_one(Setup(node, config)), "Looking at the machines")
    return [line for lines in plans for line in lines]


def _look_at(link: Link, config: Config) -> None:
    """A pin that can't work on this GPU is refused before anything is installed."""
    gpus = Setup(link, config).software.gpus
    config.choose_stack(gpus.target)
    link.machine.root = link.site.facts.root


def _plan_one(setup: Setup) -> list[str]:
    link, provider = setup.link, setup.link.provider
    _look_at(link, setup.config)
    steps = [
        *setup.software.driver_steps(may_install=not provider.in_place),
        *agent_recipe.plan(link.site, backs_up=provider.rents),
        *setup.software.project_steps(setup.orders, {}, None),
    ]
    return [
        f"Using {provider.label}, which trains on {setup.software.gpus.words}",
        *(dict.fromkeys(step.what for step in steps) or ["Nothing to install"]),
    ]


def _check_here(setup: Setup) -> int:
    """Find every mistake that needs no machine. For renting, returns the size of what it gets."""
    link, config = setup.link, setup.config
    with link.console.working("Reading the project", announce=False):
        plan_job(link.state.root, config, ())
        setup.orders  # noqa: B018
        if link.provider.rents:
            files = project_files(local_tree(link.state), config)
            return total_size(files) + download_size(setup.orders)
    return 0
