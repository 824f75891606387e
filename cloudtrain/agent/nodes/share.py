"""Another node's outputs, as the first node fills them before the job and reads them during it."""

import contextlib
from dataclasses import dataclass

from cloudtrain.agent.gather import written_elsewhere
from cloudtrain.agent.place import Place
from cloudtrain.agent.unfinished import unfinished
from cloudtrain.basics import encoding
from cloudtrain.basics.files import write_atomically
from cloudtrain.checkpoints import naming
from cloudtrain.records import outputs
from cloudtrain.transfer.harvest import Harvest
from cloudtrain.transfer.manifest import Contents, Manifest, Piece, contents
from cloudtrain.transfer.tree import Tree
from cloudtrain.transfer.walk import walk

INDEX = "nodes-index"


@dataclass
class Offer:
    written: Manifest  # by this node's job, under outputs
    busy: list[str]  # still being written, or under a name that is about to change
    rest: Manifest  # once the job has ended: all else that only this node has


def job_files(place: Place, tree: Tree, without: frozenset[str] = frozenset()) -> Manifest:
    """What lies under outputs, but for our own folder."""
    top = place.outputs + "/"
    return tree.describe(walk(place.work, top, (without | {f"{top}{outputs.OWN}/"}).__contains__))


def kept_apart(place: Place, rank: int, path: str) -> str:
    """Where another node's file goes if it can't have its own place."""
    top = place.outputs + "/"
    below = path.removeprefix(top) if path.startswith(top) else f"{outputs.ELSEWHERE}/{path}"
    return f"{top}{outputs.NODES}/{rank}/{below.removeprefix(outputs.OWN + '/')}"


class Share:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._tree = place.tree(INDEX)
        self._given: Contents = {}
        self._file = place.home / "delivered"
        # What the first node has had, so that losing it here loses nothing.
        self._delivered: Contents = (
            encoding.unpack(self._file.read_bytes()) if self._file.exists() else {}
        )

    def make_room(self, wanted: Contents) -> Contents:
        """Set aside what only this node has. Returns what is left, and may be replaced."""
        place, top = self._place, self._place.outputs + "/"
        unique = [
            path.removeprefix(top)
            for path, content in contents(job_files(place, self._tree)).items()
            if path[-1] != "/" and content not in (wanted.get(path), self._delivered.get(path))
        ]
        outputs.set_aside(place.output_dir, outputs.new_id(), unique, place.output_dir)
        self._given = wanted
        return contents(job_files(place, self._tree))

    def offer(self, final: bool) -> Offer:
        place, top = self._place, self._place.outputs + "/"
        files = {
            path: entry
            for path, entry in job_files(place, self._tree).items()
            if path[-1] != "/" and entry.content != self._given.get(path)
        }
        drafts = {path for path in files if naming.is_temporary(path.removeprefix(top))}
        busy = drafts if final else drafts | unfinished(place, files)
        written = {path: entry for path, entry in files.items() if path not in busy}
        if not final:
            return Offer(written, sorted(busy), {})
        return Offer(written, [], self._undelivered({path: files[path] for path in drafts}))

    def confirm(self, delivered: Contents) -> None:
        now = {path: each for path, each in self._delivered.items() if self._exists(path)}
        self._delivered = now | delivered
        with contextlib.suppress(OSError):
            write_atomically(self._file, encoding.pack(self._delivered))
        self._tree.index.save()

    def drop(self, paths: list[str]) -> None:
        self._tree.prepare({})
        self._tree.commit([], self._delivered, paths)
        self._place.output_dir.mkdir(parents=True, exist_ok=True)

    def remains(self, rank: int, everything: bool) -> Harvest:
        """For `down`: what never reached the first node or, if that is lost, everything."""
        if everything:
            self._delivered = {}
        files = self._undelivered(job_files(self._place, self._tree))
        origins = {kept_apart(self._place, rank, path): path for path in files}
        return Harvest({path: files[origin] for path, origin in origins.items()}, origins)

    def read(self, batch: list[Piece]) -> list[bytes]:
        return self._tree.read(batch)

    def prepare(self, files: Manifest) -> list[bool]:
        return self._tree.prepare(files)

    def write(self, batch: list[Piece], blocks: list[bytes]) -> list[str]:
        return self._tree.write(batch, blocks)

    def commit(self, replaceable: Contents, delete: list[str]) -> None:
        self._tree.commit([], replaceable, delete)
        self._place.output_dir.mkdir(parents=True, exist_ok=True)
        self.confirm(self._given)

    def _undelivered(self, files: Manifest) -> Manifest:
        """Among these, what was set aside, and what the job wrote outside outputs."""
        place, tree = self._place, self._tree
        aside = tree.describe(walk(place.work, f"{place.outputs}/{outputs.SET_ASIDE}/"))
        return {
            path: entry
            for path, entry in (files | aside | written_elsewhere(place, tree)).items()
            if path[-1] != "/" and entry.content != self._delivered.get(path)
        }

    def _exists(self, path: str) -> bool:
        return (self._place.work / path).exists()
