"""Protecting the checkpoint that a run resumes from against the run itself."""

import filecmp
import re
import shutil
from pathlib import Path

from cloudtrain import checkpoints
from cloudtrain.agent.place import Place
from cloudtrain.checkpoints import Checkpoint, naming
from cloudtrain.records import outputs
from cloudtrain.records.runs import Run
from cloudtrain.transfer.walk import signature


def protect(place: Place, run: Run, checkpoint: Checkpoint) -> None:
    """A real copy: a trainer that overwrites the file would overwrite a link to it too."""
    draft = place.home / "protected.partial"
    try:
        for file in checkpoint.files:
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(place.output_dir / file, draft / file)
        draft.rename(_copy_of(place, run))
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def settle(place: Place, run: Run) -> bool:
    """After the run: put the copy back if nothing as good is left. Returns whether it was."""
    copy, output_dir = _copy_of(place, run), place.output_dir
    if not copy.exists():
        return False
    files = [file.relative_to(copy).as_posix() for file in copy.rglob("*") if file.is_file()]
    newest, first = checkpoints.newest(place.survey(writing=False)), run.first_step
    step = newest.step if newest else None
    fell_back = newest is None or (step is not None and first is not None and step < first)
    went_on = step is not None and first is not None and step > first
    # A finished job may have cleared its checkpoints away on purpose.
    put_back = fell_back and run.state != "succeeded"
    if put_back:
        in_the_way = [file for file in files if (output_dir / file).exists()]
        outputs.set_aside(output_dir, outputs.new_id(), in_the_way, output_dir)
        for file in files:
            (output_dir / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(copy / file, output_dir / file)
    elif not went_on and filecmp.cmpfiles(copy, output_dir, files)[0] != files:
        # Nothing shows that the run built on it, so what it overwrote is kept.
        outputs.set_aside(output_dir, outputs.new_id(), files, copy)
    # Renamed first, so that half a copy is never taken for the whole.
    shutil.rmtree(copy.rename(copy.with_name("protected.partial")))
    return put_back


class RestartWatch:
    """Tells from the first checkpoint that a resumed run saves whether it began again.

    Later ones, and logged steps, prove nothing: a new fold, phase or epoch may count from 0.
    """

    def __init__(self, place: Place, run: Run) -> None:
        self._place = place
        self._run = run
        self._before = self._stamps(place.survey(writing=False)) if run.first_step else None

    def restarted_at(self, found: list[Checkpoint]) -> int | None:
        if self._before is None:
            return None
        now, origin = self._stamps(found), self._run.resumed_from or ""
        new = [c for c in found if c.path in now and now[c.path] != self._before.get(c.path)]
        if new:
            self._before = None
        steps = [c.step for c in new if c.step is not None and _comes_no_later(c.path, origin)]
        return min(steps) if steps and min(steps) < (self._run.first_step or 0) else None

    def _stamps(self, found: list[Checkpoint]) -> dict[str, object]:
        stamps: dict[str, object] = {}
        for checkpoint in found:
            if checkpoint.resumable and not checkpoint.problem:
                try:
                    file = self._place.output_dir / checkpoint.files[0]
                    stamps[checkpoint.path] = signature(file.stat())[:2]
                except FileNotFoundError:
                    continue
        return stamps


def _comes_no_later(path: str, origin: str) -> bool:
    """After `epoch-10`, an `epoch-11` has carried on even if its optimizer counts anew."""
    # Lightning makes a new folder at each start.
    name, before = (naming.parse(re.sub(r"\bversion_\d+/", "", each)) for each in (path, origin))
    return name.series == before.series and name.order <= before.order


def _copy_of(place: Place, run: Run) -> Path:
    return place.home / "runs" / run.id / "protected"
