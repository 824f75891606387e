"""Every machine that this computer has a record of, or that the AWS account holds."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from cloudtrain import state
from cloudtrain.client.link import Link
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.records.results import Listed
from cloudtrain.state import MachineRecord, Record, State, Visit
from cloudtrain.transfer.tree import check_path
from cloudtrain.verbs.status import status

if TYPE_CHECKING:
    from cloudtrain.infra.finding import Found


class _Silent(Console):
    interactive = False


def list_all(console: Console) -> list[Listed]:
    known = {_id(each): each for each in _recorded(Path.cwd())}
    with console.working("Looking for machines", announce=False):
        try:
            found = _on_aws(list(known.values()), [])
            known |= {f.name: _visit(f, Path.cwd()) for f in found if f.name not in known}
        except CloudtrainError as error:
            console.say(f"AWS was not searched, so this list may lack its machines. {error}")
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(_listed, known.values()))


def find(wanted: str, root: Path, regions: list[str]) -> State:
    """By its id, or its project's. A machine with no folder here brings its results to `root`."""
    recorded, wanted = _recorded(root), wanted.strip().lower()
    matches = [each for each in recorded if _answers_to(_id(each), wanted)]
    if not matches:
        found = _on_aws(recorded, regions)
        matches = [_visit(each, root) for each in found if _answers_to(each.name, wanted)]
    if len(matches) != 1:
        raise UsageError(
            f"{'Several machines have' if matches else 'No machine has'} the id `{wanted}`. "
            "`cloudtrain status --all` lists the ids, for the AWS account that you are using."
        )
    return matches[0]


def _answers_to(name: str, wanted: str) -> bool:
    return wanted == name or (len(wanted) == 12 and wanted in name.split("-"))


def _recorded(root: Path) -> list[State]:
    found: list[State] = []
    for name, record in state.all_records().items():
        if record.machine:
            own = State(Path(record.path)) if record.path and Path(record.path).is_dir() else None
            found.append(own if own and own.id == name else Visit(root, name, record))
    return found


def _on_aws(recorded: list[State], regions: list[str]) -> "list[Found]":
    from cloudtrain.infra.finding import find_all

    notes = (each.record.machine.cloud for each in recorded if each.record.machine)
    return find_all([*regions, *(each["region"] for each in notes if each)])


def _visit(found: "Found", root: Path) -> State:
    """Its record, made anew from its name and its bucket."""
    from cloudtrain.basics import aws_errors
    from cloudtrain.infra.cloud import Cloud
    from cloudtrain.infra.resources import group
    from cloudtrain.spending import books

    cloud = Cloud(found.region, found.name)
    with aws_errors.explained():
        label = books.Books(cloud.s3, cloud.name).read(books.RECORD, books.Label)
        # With no label, an `up` or a `down` was cut short, and either kind of remains may be there.
        if not label:
            with contextlib.suppress(CloudtrainError), aws_errors.explained():
                label = books.Label("outputs", None, spot=group.has_remains(cloud))
    label = label or books.Label("outputs", None, spot=False)
    check_path(label.outputs)
    notes = {"name": found.name, "region": found.region, "account": found.account, "launched": "0"}
    name = found.name.removeprefix("cloudtrain-").rpartition("-")[0]
    settings = {"spot": label.spot, "nodes": label.nodes}
    machine = MachineRecord("aws", name, settings, touched="unknown", cloud=notes)
    return Visit(root, found.name, Record("", label.outputs, label.checkpoints, machine))


def _id(each: State) -> str:
    assert each.record.machine
    return each.record.machine.cloud.get("name") or str(each.id)


def _listed(each: State) -> Listed:
    assert each.record.machine
    with Link(each.record.machine, each, _Silent(quiet=True)) as link:
        now = status(link)
    path = None if isinstance(each, Visit) else each.record.path
    return Listed(_id(each), path, now.machine, now.run, now.spend)
