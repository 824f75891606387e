"""Keeping both sides on one line of training."""

from cloudtrain.agent.service import Situation
from cloudtrain.client.link import Link
from cloudtrain.client.local_files import lineage_file, set_outputs_aside
from cloudtrain.records import outputs
from cloudtrain.records.lineage import Lineage
from cloudtrain.verbs.fetch import follow_lineage


def start_lineage(link: Link, there: Situation, label: str) -> None:
    file = lineage_file(link.state)
    lineage = Lineage([*dict.fromkeys([*there.lineage.ids, *Lineage.read(file).ids]), label])
    # Under one name on both sides, so that what both had is not fetched again.
    moved = set_outputs_aside(link.state, label)
    lineage.write(file)
    if link.agent.join_lineage(lineage, True) or moved:
        folder = f"{link.state.record.outputs}/{outputs.SET_ASIDE}/{label}"
        link.console.say(f"The old outputs are in {folder}.")


def settle_lineage(link: Link, there: Situation, first_id: str) -> Situation:
    """Make both sides agree, finishing a --fresh that reached only one of them."""
    ours = Lineage.read(lineage_file(link.state))
    stale = ours.replaces(there.lineage)
    if not stale:
        follow_lineage(link, there.lineage)
        ours = Lineage(there.lineage.ids or ours.ids or [first_id])
        ours.write(lineage_file(link.state))
    if ours != there.lineage and link.agent.join_lineage(ours, stale):
        return link.agent.situation()
    return there
