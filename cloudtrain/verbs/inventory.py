"""Every checkpoint of the project, and where its copies are."""

from cloudtrain.checkpoints import Checkpoint
from cloudtrain.client.link import Link
from cloudtrain.client.local_files import local_checkpoints
from cloudtrain.errors import CloudtrainError
from cloudtrain.records.results import CheckpointInfo
from cloudtrain.state import State


def inventory(state: State, link: Link | None) -> list[CheckpointInfo]:
    """Newest first. A copy that differs from the others is listed by itself."""
    places = {} if link and link.provider.in_place else {"local": local_checkpoints(state)}
    if link:
        try:
            there = link.agent.situation().checkpoints
            places["local" if link.provider.in_place else "machine"] = there
        except CloudtrainError as error:
            link.console.say(f"The machine's checkpoints are not listed. {error}")
        if (bucket := link.provider.bucket()) and bucket.latest:
            places["bucket"] = bucket.latest.harvest.whole_checkpoints()

    rows: dict[object, CheckpointInfo] = {}
    for place, found in places.items():
        for each in found:
            row = rows.setdefault((each.path, each.step, each.size, each.problem), _row(each))
            row.copies.append(place)
    return sorted(rows.values(), key=lambda row: -1 if row.step is None else row.step, reverse=True)


def _row(each: Checkpoint) -> CheckpointInfo:
    return CheckpointInfo(
        each.path, each.format, each.step, each.size, each.state, each.problem, each.resumable
    )
