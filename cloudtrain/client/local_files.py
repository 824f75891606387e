"""The project folder on the client, as the transfer sees it."""

from pathlib import Path
from typing import TYPE_CHECKING

from cloudtrain import checkpoints
from cloudtrain.records import outputs
from cloudtrain.state import State
from cloudtrain.transfer.ignore import Upload
from cloudtrain.transfer.manifest import Manifest
from cloudtrain.transfer.staging import Staging
from cloudtrain.transfer.tree import Tree

if TYPE_CHECKING:
    from cloudtrain.config import Config


def local_tree(state: State) -> Tree:
    folder = state.record.outputs
    # Durable, because `down` destroys the other copy next.
    staging = Staging(state.root / folder / outputs.PARTIAL, durable=True)
    return Tree(state.root, folder, state.machine_folder / "index", staging)


def project_files(tree: Tree, config: "Config") -> Manifest:
    upload = Upload(tree.root, tree.outputs, config.data)
    files = {
        path: entry
        for path, status in upload.listing().items()
        if not upload.is_private_key(path, status.st_size) and (entry := tree.entry(path, status))
    }
    tree.index.save()
    return files


def local_checkpoints(state: State) -> list[checkpoints.Checkpoint]:
    return checkpoints.survey(
        state.root / state.record.outputs,
        skip=[outputs.OWN],
        cache=state.folder / "verdicts" if state.id else None,
        pattern=state.record.checkpoints,
    )


def lineage_file(state: State) -> Path:
    return state.root / state.record.outputs / outputs.LINEAGE


def set_outputs_aside(state: State, label: str) -> bool:
    tree = local_tree(state)
    moved = outputs.clear(tree.root / tree.outputs, label)
    for path in [path for path in tree.index.synced if f"/{outputs.OWN}/" not in path]:
        tree.index.forget(path)
    tree.index.save()
    return moved
