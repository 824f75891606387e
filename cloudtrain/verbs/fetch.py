"""Bringing results home, from the machine or from its backup."""

from collections.abc import Callable
from dataclasses import dataclass

from cloudtrain.basics.words import count_text, names_text, size_text
from cloudtrain.client.link import Link
from cloudtrain.client.local_files import lineage_file, local_tree, set_outputs_aside
from cloudtrain.errors import CloudtrainError
from cloudtrain.records import outputs
from cloudtrain.records.lineage import Lineage
from cloudtrain.records.results import Fetched
from cloudtrain.records.runs import Run
from cloudtrain.transfer.engine import Source, send
from cloudtrain.transfer.harvest import Harvest, Scope
from cloudtrain.transfer.manifest import Contents, Manifest, differing, total_size
from cloudtrain.transfer.names import Disk
from cloudtrain.transfer.tree import Tree, check_path

_ROUNDS = 4


@dataclass
class Origin:
    source: Source
    harvest: Callable[[Scope], Harvest]
    run: Run | None
    complete: bool  # whether it holds all that the machine does


def from_machine(link: Link) -> Origin:
    return Origin(link.lanes, link.agent.harvest, link.agent.latest_run(), complete=True)


def from_backup(link: Link) -> Origin | None:
    bucket = link.provider.bucket()
    if not (bucket and (snapshot := bucket.latest)):
        return None
    harvest, run = snapshot.harvest, snapshot.run
    final = run is not None and run.state != "running" and run.id == link.machine.touched
    final &= not link.machine.open_to_others
    return Origin(bucket, lambda scope: harvest.without(harvest.unwanted(scope)), run, final)


def fetch(link: Link, origin: Origin, scope: Scope, *, every_file: bool = False) -> Fetched:
    """With `every_file`, it returns only once a fresh look finds nothing missing here."""
    console, record = link.console, link.state.record
    result = Fetched(str(link.state.root / record.outputs))
    link.state.saw(origin.run)
    if link.provider.in_place:
        return result

    top, aside, edited = record.outputs + "/", f"{outputs.SET_ASIDE}/{outputs.new_id()}", []
    for round_left in reversed(range(_ROUNDS)):
        with console.working("Comparing files", announce=False):
            harvest = origin.harvest(scope)
            strays = [path for path in harvest.origins.values() if not path.startswith(top)]
            harvest = _as_it_lands(link, harvest, announce=round_left == _ROUNDS - 1)
            tree = local_tree(link.state)
            if every_file and (edited := _edited_here(tree, harvest)):
                # The machine's version is about to be destroyed, and we no longer have it.
                harvest = harvest.renamed({path: f"{top}{aside}/{path}" for path in edited})
            files = _missing(tree, harvest)
        pending = [*files, *(harvest.busy if every_file and origin.complete else ())]
        if not pending:
            break
        if not round_left:
            raise CloudtrainError(
                f"Could not fetch {names_text(pending)}: it keeps changing. Stop what writes "
                "to it, here or on the machine, and try again."
            )
        if every_file:
            size = size_text(total_size(files))
            console.say(f"Fetching {count_text(len(files), 'file')} ({size}).")
        with console.transferring("Fetching", total_size(files)) as advance:
            changed = send(files, origin.source, tree, advance, harvest.origins)
            changed = harvest.with_companions(changed)
            result.set_aside += tree.commit(list(changed), dict(tree.index.synced), [])
        sizes = [entry.size for path, entry in files.items() if path not in changed]
        result.files += len(sizes)
        result.size += sum(sizes)
        if not every_file and changed.isdisjoint(harvest.newest):
            break

    if skipped := sorted({*harvest.busy, *(changed if files else ())}):
        console.say(f"Skipped, since the job is writing it: {names_text(skipped)}.")
    if result.set_aside:
        console.say(
            f"Your own version of {names_text(result.set_aside)} is now under "
            f"{top}{outputs.SET_ASIDE}."
        )
    if edited:
        console.say(
            f"You changed {names_text(edited)} here after the last fetch. Yours is left in place; "
            f"the machine's is under {top}{aside}."
        )
    if strays:
        console.say(
            f"The job wrote {names_text(strays)} outside {top}, so a new machine won't resume "
            "from it: save under $CLOUDTRAIN_OUTPUT_DIR. "
            + ("It is now" if scope.leftovers else "`down` and `fetch --all` put it")
            + f" under {top}{outputs.ELSEWHERE}."
        )
    return result


def follow_lineage(link: Link, theirs: Lineage) -> None:
    """Take over the machine's lineage. Outputs here that belong to another are set aside."""
    file, label = lineage_file(link.state), outputs.new_id()
    if theirs.differs(Lineage.read(file)) and set_outputs_aside(link.state, label):
        link.console.say(
            "The outputs here are from another line of training than the machine's; they are "
            f"now under {link.state.record.outputs}/{outputs.SET_ASIDE}/{label}."
        )
    theirs.write(file)


def _as_it_lands(link: Link, harvest: Harvest, *, announce: bool) -> Harvest:
    top, ours = link.state.record.outputs + "/", Lineage.read(lineage_file(link.state))
    if ours.replaces(harvest.lineage):
        # From before a --fresh, so it must not be resumed from.
        old = [path for path in harvest.files if not path.startswith(f"{top}{outputs.OWN}/")]
        aside = f"{top}{outputs.SET_ASIDE}/{ours.ids[-1]}/"
        harvest = harvest.renamed({path: aside + path.removeprefix(top) for path in old})
    else:
        follow_lineage(link, harvest.lineage)
    renames = Disk.at(link.state.root / top / outputs.OWN).renames(harvest.files)
    if renames and announce:
        told = [f"{old} is {new}" for old, new in renames.items()]
        link.console.say(f"This disk can't hold some names, so here {names_text(told)}.")
    harvest = harvest.renamed(renames)
    for path in harvest.files:
        check_path(path)
        if not path.startswith(top):
            raise CloudtrainError(f"The machine offered {path}, outside outputs; nothing is taken.")
    return harvest


def _edited_here(tree: Tree, harvest: Harvest) -> list[str]:
    ours, synced = tree.look_up(harvest.files), tree.index.synced
    return [p for p in ours if ours[p].content != harvest.files[p].content == synced.get(p)]


def _missing(tree: Tree, harvest: Harvest) -> Manifest:
    ours = tree.look_up(harvest.files)
    same: Contents = {
        p: e.content for p, e in ours.items() if e.content == harvest.files[p].content
    }
    for path, content in same.items():
        tree.index.mark_synced(path, content)
    tree.index.save()
    return differing(harvest.files, ours, tree.index.synced)
