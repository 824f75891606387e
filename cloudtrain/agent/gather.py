"""Listing what jobs left on the machine, with only whole checkpoints in their usual place."""

import os
from dataclasses import replace
from pathlib import Path

from cloudtrain import checkpoints
from cloudtrain.agent.place import Place
from cloudtrain.agent.unfinished import unfinished
from cloudtrain.basics import encoding
from cloudtrain.basics.files import write_atomically
from cloudtrain.records import outputs
from cloudtrain.records.lineage import Lineage
from cloudtrain.transfer.clutter import is_clutter
from cloudtrain.transfer.harvest import Harvest, Scope
from cloudtrain.transfer.manifest import Contents, Manifest
from cloudtrain.transfer.tree import Tree
from cloudtrain.transfer.walk import Listing, scan, signature, walk

_TRIES = 3


def gather(place: Place, tree: Tree, scope: Scope, *, writing: bool) -> Harvest:
    for _ in range(_TRIES):
        harvest = _gather_once(place, tree, scope, writing)
        if set(harvest.busy).isdisjoint(harvest.newest):
            break
    tree.index.save()
    return harvest.without(set(harvest.busy))


def written_elsewhere(place: Place, tree: Tree) -> Manifest:
    """Files outside outputs that neither the upload nor the setup command put there."""
    work = str(place.work.resolve()) + os.sep

    def skip(path: str) -> bool:
        file = work + path.rstrip("/")
        # A link to a data set on the host is not the job's work.
        leads_out = os.path.islink(file) and not os.path.realpath(file).startswith(work)
        return path == place.outputs + "/" or leads_out or is_clutter(place.work, path)

    uploaded, installed = place.tree().index.synced, _installed(place)
    return {
        path: entry
        for path, status in scan(place.work, skip=skip)
        if path[-1] != "/"
        and (entry := tree.entry(path, status))
        and entry.content not in (uploaded.get(path), installed.get(path))
    }


def credit_to_setup(place: Place, files: Contents) -> None:
    write_atomically(place.home / "installed", encoding.pack(_installed(place) | files))


def _installed(place: Place) -> Contents:
    file = place.home / "installed"
    return encoding.unpack(file.read_bytes()) if file.exists() else {}


def _gather_once(place: Place, tree: Tree, scope: Scope, writing: bool) -> Harvest:
    top = place.outputs + "/"
    listing = walk(place.work, top, f"{top}{outputs.OWN}/{outputs.WITNESS}".__eq__)
    found = place.survey(writing=writing)

    def paths(chosen: list[checkpoints.Checkpoint]) -> list[str]:
        return [top + file for checkpoint in chosen for file in checkpoint.files]

    newest = checkpoints.newest(found)
    strays = written_elsewhere(place, tree)
    broken = [path for path in paths([c for c in found if c.problem]) if path in listing]
    origins = {f"{top}{outputs.ELSEWHERE}/{path}": path for path in strays}
    # While the job runs, they are most likely being written.
    for path in [] if writing else broken:
        origins[f"{top}{outputs.BROKEN}/{path.removeprefix(top)}"] = path
    harvest = Harvest(
        origins=origins,
        broken=broken,
        checkpoints=[replace(c, files=tuple(paths([c]))) for c in found if not c.problem],
        lineage=Lineage.read(place.lineage_file),
        newest=paths([newest] if newest else []),
        older=paths(checkpoints.superseded(found)),
        leftovers=[*origins, *(p for p in listing if p.startswith(top + outputs.SET_ASIDE))],
    )

    unwanted = harvest.unwanted(scope) | (set() if scope.leftovers and not writing else set(broken))
    described = strays | tree.describe({p: s for p, s in listing.items() if p not in unwanted})
    moved = {origin: path for path, origin in origins.items()}
    harvest.files = {moved.get(path, path): entry for path, entry in described.items()}
    # A checkpoint must not change between its check and its hash.
    whole = {path for each in harvest.checkpoints for path in each.files} - unwanted
    unsteady = {path for path in whole if not _unchanged(place.work, path, listing)}
    if writing:
        unsteady |= {moved.get(path, path) for path in unfinished(place, described)}
    harvest.busy = sorted(harvest.with_companions(unsteady))
    return harvest


def _unchanged(root: Path, path: str, listing: Listing) -> bool:
    try:
        return path in listing and signature((root / path).stat()) == signature(listing[path])
    except FileNotFoundError:
        return False
