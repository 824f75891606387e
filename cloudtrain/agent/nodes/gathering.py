"""Keeping the first node's outputs the union of all nodes', as a shared disk would hold them."""

import math
import time
from pathlib import Path

from cloudtrain import checkpoints
from cloudtrain.agent.nodes.share import INDEX, Offer, Share, job_files, kept_apart
from cloudtrain.agent.place import Place
from cloudtrain.agent.unfinished import open_for_writing
from cloudtrain.checkpoints import naming
from cloudtrain.errors import CloudtrainError
from cloudtrain.transfer.engine import send
from cloudtrain.transfer.manifest import Contents, Manifest, contents
from cloudtrain.transfer.tree import Tree, check_path

# How long a file waits for our own job to make its folder.
_FOLDER_SECONDS = 10
# How long the other node's job gets to delete a file by itself, after ours has.
_DROP_SECONDS = 10


def starting_outputs(place: Place) -> Manifest:
    """What every node gets before the job: the outputs, less older checkpoints."""
    older = checkpoints.superseded(place.survey(writing=False))
    skipped = frozenset(f"{place.outputs}/{file}" for each in older for file in each.files)
    files = job_files(place, place.tree(INDEX), skipped)
    return {path: entry for path, entry in files.items() if path[-1] != "/"}


class Gatherer:
    """For one other node. `tree` takes one transfer at a time."""

    def __init__(self, place: Place, tree: Tree, rank: int, share: Share) -> None:
        self._place = place
        self._tree = tree
        self._rank = rank
        self._share = share
        self._agreed: Manifest = {}  # our files, as they were when we gave or got them
        self._delivered: Contents = {}  # its files, as we got them
        self._copies: dict[str, str] = {}  # where each of its files has come to lie here
        self._waiting: dict[str, float] = {}  # since when
        self._thrown_away: dict[str, float] = {}

    @property
    def placed(self) -> set[str]:
        """The files of this node that lie under their own path."""
        return {path for path, copy in self._copies.items() if path == copy}

    @property
    def pending(self) -> list[str]:
        """Relative to outputs."""
        return [path.removeprefix(f"{self._place.outputs}/") for path in self._waiting]

    def give(self, files: Manifest) -> None:
        self._agreed = dict(files)
        there = self._share.make_room(contents(files))
        lacking = {path: entry for path, entry in files.items() if there.get(path) != entry.content}
        if changed := send(lacking, self._tree, self._share):
            raise CloudtrainError(f"{min(changed)} changed while it was being copied.")
        self._share.commit(there, [path for path in there if path not in files])

    def take(self, *, final: bool) -> bool:
        """Returns whether nothing is left to take."""
        began, offer, tree = time.time(), self._share.offer(final), self._tree
        offered = offer.written | offer.rest
        for path in offered:
            check_path(path)
        targets, later = self._targets(offer.written, final=final)
        targets |= {path: kept_apart(self._place, self._rank, path) for path in offer.rest}
        ours = contents(tree.look_up(targets.values()))
        origins = {copy: p for p, copy in targets.items() if ours.get(copy) != offered[p].content}
        files = {copy: offered[path] for copy, path in origins.items()}
        changed = send(files, self._share, tree, origins=origins)
        pending = {*offer.busy, *later, *(origins[copy] for copy in changed)}

        # What its job has thrown away goes here too, but not before what takes its place is in.
        gone = () if later or changed else self._copies.keys() - offered.keys() - pending
        dropped = self._untouched(tree.look_up(self._copies.pop(path) for path in gone))
        if files or dropped:
            tree.commit(
                list(changed), self._untouched(tree.look_up(files)) | dropped, list(dropped)
            )
        self._agreed |= tree.look_up(files.keys() - changed)
        self._note({path: copy for path, copy in targets.items() if path not in pending}, offer)
        self._drop_there(offer.written.keys() - targets.keys() - pending)
        self._waiting = {path: self._waiting.get(path, began) for path in pending}
        return not pending

    def _targets(self, written: Manifest, *, final: bool) -> tuple[dict[str, str], list[str]]:
        """Where each file belongs here, and those that must wait."""
        found, targets, later = self._tree.look_up(written), {}, []
        ours, untouched = contents(found), self._untouched(found)
        # Only what would be replaced is worth a look through the job's open files.
        outdated = {path for path in untouched if untouched[path] != written[path].content}
        replaceable = outdated and outdated - open_for_writing(self._place, outdated)
        for path, entry in written.items():
            here = ours.get(path)
            if here is None and entry.content == self._delivered.get(path):
                continue  # our own job has thrown it away
            if here is None and not (final or self._has_room(path)):
                later.append(path)
            elif here in (None, entry.content) or path in replaceable:
                targets[path] = path
            else:
                targets[path] = kept_apart(self._place, self._rank, path)
        return targets, later

    def _untouched(self, ours: Manifest) -> Contents:
        """Those that our own job has not written since both nodes had them."""
        return {p: entry.content for p, entry in ours.items() if entry == self._agreed.get(p)}

    def _drop_there(self, paths: set[str]) -> None:
        """Many trainers leave the deleting of old checkpoints to rank 0."""
        now = time.time()
        self._thrown_away = {path: self._thrown_away.get(path, now) for path in paths}
        if due := [path for path, t in self._thrown_away.items() if now - t > _DROP_SECONDS]:
            self._share.drop(due)

    def _note(self, arrived: dict[str, str], offer: Offer) -> None:
        offered = contents(offer.written | offer.rest)
        self._copies |= {path: copy for path, copy in arrived.items() if path in offer.written}
        if news := {p: offered[p] for p in arrived if self._delivered.get(p) != offered[p]}:
            self._share.confirm(news)
            self._delivered |= news

    def _has_room(self, path: str) -> bool:
        """A trainer can't rename its finished folder to a name that we have just taken."""
        folder = (self._place.work / path).parent
        if folder.is_dir():
            return True
        above = next(each for each in folder.parents if each.is_dir())
        waited = time.time() - self._waiting.get(path, math.inf)
        return waited > _FOLDER_SECONDS and not any(map(_is_draft, above.iterdir()))


def _is_draft(path: Path) -> bool:
    return path.is_dir() and path.name[0] != "." and naming.is_temporary(path.name)
