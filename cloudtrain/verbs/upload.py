"""Bringing the machine's copy of the project up to date."""

import threading
from concurrent.futures import Future

from cloudtrain import checkpoints
from cloudtrain.agent.service import Situation
from cloudtrain.basics.words import count_text, names_text, size_text
from cloudtrain.checkpoints import Checkpoint
from cloudtrain.client.link import Link
from cloudtrain.client.local_files import local_tree, project_files
from cloudtrain.config import Config
from cloudtrain.errors import CloudtrainError
from cloudtrain.records import outputs
from cloudtrain.transfer.engine import send
from cloudtrain.transfer.manifest import (
    GROUPS,
    Contents,
    Manifest,
    differing,
    fingerprints,
    group_of,
    pieces,
    total_size,
)
from cloudtrain.transfer.tree import Tree
from cloudtrain.transfer.walk import walk

# Quicker to send than to ask whether the machine has it.
_SMALL = 64 << 10


class Scan:
    """The project's files, read once for all nodes, while they are being asked for theirs."""

    def __init__(self, link: Link, config: Config) -> None:
        self._link = link
        self._files: Future[Manifest] = Future()
        # A daemon, so that an error or Ctrl-C does not wait for a large folder.
        threading.Thread(target=self._read, args=[config], daemon=True).start()

    def files(self) -> Manifest:
        with self._link.console.working("Comparing files", announce=False):
            return self._files.result()

    def _read(self, config: Config) -> None:
        try:
            sent = not self._link.provider.in_place
            self._files.set_result(
                project_files(local_tree(self._link.state), config) if sent else {}
            )
        except Exception as error:
            self._files.set_exception(error)


def upload_project(link: Link, scan: Scan, there: Situation) -> bool:
    """Whether anything had changed."""
    if link.provider.in_place:
        return False
    ours, (held, listed) = scan.files(), there.files or link.agent.uploaded_fingerprint()
    own = fingerprints(ours.items())
    if not (groups := {group for group in range(GROUPS) if own[group] != held[group]}):
        return False
    if not listed:
        ours = {path: entry for path, entry in ours.items() if group_of(path) in groups}
    theirs, synced = listed or link.agent.uploaded(groups)

    files = differing(ours, theirs, synced)
    edited = [p for p, e in ours.items() if p not in files and theirs[p].content != e.content]
    if edited:
        link.console.say(f"Changed on the machine only, and kept there: {names_text(edited)}.")
    for path in ours.keys() - files.keys() - set(edited):
        if (theirs[path].executable, synced[path]) != (ours[path].executable, ours[path].content):
            files[path] = ours[path]
    deleted = [path for path in synced if path not in ours]
    if files or deleted:
        _send(link, local_tree(link.state), files, synced, deleted)
    return bool(files or deleted)


def upload_outputs(link: Link, local: list[Checkpoint], remote: list[Checkpoint]) -> None:
    """Give the machine what it lacks to resume: outputs, less older checkpoints and our own."""
    tree = local_tree(link.state)
    top, synced = tree.outputs + "/", tree.index.synced
    own, held = checkpoints.newest(local), checkpoints.newest(remote)
    needless = [*checkpoints.superseded(local), *(c for c in local if c.problem and (own or held))]
    skipped = {top + file for checkpoint in needless for file in checkpoint.files}
    skipped.add(f"{top}{outputs.OWN}/")
    ours = tree.describe(walk(tree.root, top, skipped.__contains__))
    theirs = link.agent.look_up([*ours, *(top + file for file in (held.files if held else ()))])

    if own and held and _is_news(own, top, ours, theirs, synced):  # noqa: SIM102
        if _is_news(held, top, theirs, ours, synced):
            raise CloudtrainError(
                f"Both this folder ({own.path}) and the machine ({held.path}) have trained on "
                "since they were last the same. To resume from the machine's, move yours out of "
                f"{tree.outputs}. To resume from yours, move it out, run `cloudtrain down`, "
                "replace the fetched checkpoints with it and start again."
            )
    files = differing(ours, theirs, synced)
    if held and not (own and (own.step or 0) > (held.step or 0)):
        # The machine had these, and its trainer has since thrown them away.
        files = {path: entry for path, entry in files.items() if synced.get(path) != entry.content}
    elif own:
        # Our good copy replaces one that was cut short there, which is set aside.
        damaged = {top + file for c in remote if c.problem for file in c.files}
        files |= {path: ours[path] for path in damaged.intersection(ours)}
    if files:
        _send(link, tree, files, synced, [])
    for path, entry in files.items():
        tree.index.mark_synced(path, entry.content)
    tree.index.save()


def _is_news(
    checkpoint: Checkpoint, top: str, here: Manifest, there: Manifest, synced: Contents
) -> bool:
    """Whether the other side has never had this checkpoint."""
    files = {top + file: here[top + file] for file in checkpoint.files if top + file in here}
    unseen = {path: entry for path, entry in files.items() if synced.get(path) != entry.content}
    return bool(differing(unseen, there, synced))


def _send(link: Link, tree: Tree, files: Manifest, synced: Contents, deleted: list[str]) -> None:
    replaceable = {path: synced[path] for path in (*files, *deleted) if path in synced}
    with link.console.transferring("Uploading", total_size(files)) as advance:
        if total_size(files) <= _SMALL:
            blocks = tree.read(list(pieces(files)))
            changed, displaced = link.agent.put(files, blocks, replaceable, deleted)
        else:
            changed = list(send(files, tree, link.lanes, advance))
            displaced = [] if changed else link.agent.commit([], replaceable, deleted)
    if changed:
        raise CloudtrainError(
            f"{names_text(sorted(set(changed)))} changed during the upload. Try again when nothing "
            "is writing there, or list it in .cloudtrainignore."
        )
    done = f"Uploaded {count_text(len(files), 'file')} ({size_text(total_size(files))})"
    link.console.say(done + (f" and removed {len(deleted):,}." if deleted else "."))
    if displaced:
        link.console.say(
            f"The machine had its own version of {names_text(displaced)}; it is now under "
            f"{tree.outputs}/{outputs.SET_ASIDE} there."
        )
