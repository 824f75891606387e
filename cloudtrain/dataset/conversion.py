"""Read the annotations, check every photo, split, and only then write."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from cloudtrain.basics.spelling import nearest
from cloudtrain.basics.words import count_text
from cloudtrain.console import Console
from cloudtrain.dataset import boxes, coco, images, output, records, voc, yolo
from cloudtrain.dataset.folder import Folder
from cloudtrain.dataset.labels import Labels
from cloudtrain.dataset.model import Annotations, BadInputError, Counts, Dataset, Photo, Problem
from cloudtrain.dataset.photo_lists import given_sides
from cloudtrain.dataset.split import split
from cloudtrain.errors import UsageError, explained

T = TypeVar("T")
R = TypeVar("R")

_READERS = {"voc": voc, "coco": coco, "yolo": yolo}
_CHOSEN = {".json": "coco", ".yaml": "yolo", ".yml": "yolo", ".names": "yolo"}

_SHARD_BYTES = 100_000_000
# Pillow and the checksums let go of the GIL, so threads use every core.
_THREADS = min(os.cpu_count() or 1, 8)


@dataclass(slots=True)
class _Checked:
    photo: Photo
    shape: images.Shape
    jpeg: str  # the photo itself, or its converted copy in the draft
    length: int


def convert(
    source: Path,
    out: Path,
    *,
    format: str | None = None,
    validation: float = 0.2,
    seed: int = 0,
    skip_bad: bool = False,
    console: Console | None = None,
) -> Dataset:
    """Write the photos under `source` as TFRecords and a label map in `out`."""
    console = console or Console(quiet=True)
    if not 0 < validation < 1:
        raise UsageError(f"--validation is {validation:g}. Give a share between 0 and 1, like 0.2.")
    if not source.exists():
        raise UsageError(f"{source} does not exist. Name the folder with the labelled photos.")
    with explained():
        output.earlier_shards(out)
        labels = Labels(out / output.LABEL_MAP)
        with console.working("Reading the annotations", announce=False):
            folder = Folder(source)
            format = _format(folder, format)
            found: Annotations = _READERS[format].read(folder)
        problems = found.problems
        with output.drafting(out) as draft:
            checked = _check(folder, _one_each(folder, found), draft, console, problems)
            sound = _place_boxes(checked, problems)
            _stop_if_unfit(source, sound, problems, skip_bad)
            photos = [each.photo for each in sound.values()]
            labels.learn(found.classes, photos, problems)
            given = given_sides(folder, photos, by_name=format == "coco")
            sides = {
                side: [sound[path] for path in paths]
                for side, paths in split(given, validation, seed).items()
            }
            problems += _remarks(source, sides, len(sound), labels)
            names = _write(sides, labels, draft, console)
            output.publish(draft, out, names)
    for problem in problems:
        console.say(f"{problem.action.capitalize()}: {problem}")
    train, val = (
        Counts(len(side), sum(len(each.photo.boxes) for each in side)) for side in sides.values()
    )
    files = [str(out.absolute() / name) for name in (*names, output.LABEL_MAP)]
    return Dataset(format, labels.ids, train, val, files, problems)


def _format(folder: Folder, asked: str | None) -> str:
    if asked and asked.lower() not in _READERS:
        raise UsageError(f"--format {asked} is not known. {nearest(asked, _READERS)}")
    if folder.chosen:
        implied = _CHOSEN.get(Path(folder.chosen).suffix.lower())
        if not implied or (asked or implied).lower() != implied:
            raise UsageError(
                f"{folder.root / folder.chosen} is a file. Name the folder with the labelled "
                "photos (unpack an archive first), a COCO .json file or a YOLO data.yaml."
            )
        return implied
    if asked:
        return asked.lower()
    present = [name for name, reader in _READERS.items() if reader.is_present(folder)]
    if len(present) > 1:
        raise UsageError(
            f"{folder.root} has {' and '.join(present)} annotations. Choose one with --format."
        )
    if not present:
        problems = voc.read(folder).problems + coco.read(folder).problems
        listing = "".join(f"\n  {problem}" for problem in problems[:10])
        raise UsageError(
            f"{folder.root} has no readable Pascal VOC (.xml), COCO (.json) or YOLO (.txt) "
            f"annotations. Name the folder that has them, or add --format.{listing}"
        )
    return present[0]


def _one_each(folder: Folder, found: Annotations) -> list[Photo]:
    photos: dict[str, Photo] = {}
    # Where two files claim a photo, the one that bears its name comes first.
    for photo in sorted(found.photos, key=lambda p: Path(p.annotation).stem != Path(p.image).stem):
        if (first := photos.setdefault(photo.image, photo)) is not photo:
            message = (
                f"{photo.image} is already labelled in {first.annotation}. Keep one of the two."
            )
            found.problems.append(Problem(photo.annotation, None, message))
    # A chosen file is meant to cover only some of the photos around it.
    if not folder.chosen:
        found.problems += (
            Problem(path, None, "has no usable annotation, so it is left out.", "noted")
            for path in folder.photos
            if path not in photos
        )
    return list(photos.values())


def _check(
    folder: Folder, photos: list[Photo], draft: Path, console: Console, problems: list[Problem]
) -> list[_Checked]:
    def check(index: int) -> _Checked | Problem:
        photo = photos[index]
        try:
            data = folder.read(photo.image, images.LARGEST)
            advance(len(data))
            shape, converted = images.inspect(data)
        except BadInputError as error:
            return error.problem(photo.image)
        file = draft / f"{index}.jpg" if converted else folder.root / photo.image
        if converted:
            file.write_bytes(converted)
        return _Checked(photo, shape, str(file), len(converted or data))

    total = sum(os.path.getsize(folder.root / photo.image) for photo in photos)
    with console.transferring(f"Checking {count_text(len(photos), 'photo')}", total) as advance:
        results = list(_in_parallel(check, range(len(photos))))
    problems += (each for each in results if isinstance(each, Problem))
    return [each for each in results if isinstance(each, _Checked)]


def _place_boxes(checked: list[_Checked], problems: list[Problem]) -> dict[str, _Checked]:
    # One tool labelled them all, so the photos that show its habit speak for the rest.
    votes = [boxes.drawn_unturned(each.photo, each.shape) for each in checked]
    usually_unturned = votes.count(True) > votes.count(False)
    sound = {}
    for each in checked:
        photo = each.photo
        try:
            placed = boxes.place(photo, each.shape, usually_unturned, problems)
        except BadInputError as error:
            problems.append(error.problem(photo.annotation))
            continue
        if placed or not (photo.boxes or photo.lost_boxes):
            each.photo = replace(photo, boxes=placed, fractions=True)
            sound[photo.image] = each
    return sound


def _stop_if_unfit(
    source: Path, sound: dict[str, _Checked], problems: list[Problem], skip_bad: bool
) -> None:
    problems.sort(key=lambda problem: (problem.file, problem.line or 0))
    bad = [problem for problem in problems if problem.action == "skipped"]
    listing = "".join(f"\n  {problem}" for problem in bad)
    if bad and not skip_bad:
        raise UsageError(
            f"{source} has {count_text(len(bad), 'problem')}:{listing}\n"
            "Nothing was written. Put these right, or add --skip-bad to go on without them."
        )
    if len(sound) < 2 or not any(each.photo.boxes for each in sound.values()):
        raise UsageError(
            f"{source} has {count_text(len(sound), 'usable photo')}. Training and validation need "
            f"at least two, and at least one box. Label more, or check --format.{listing}"
        )


def _remarks(
    source: Path, sides: dict[str, list[_Checked]], usable: int, labels: Labels
) -> list[Problem]:
    remarks = []
    if tests := usable - sum(map(len, sides.values())):
        remarks.append(f"the test set of {count_text(tests, 'photo')} is left out.")
    for side, purpose in (("train", "training"), ("val", "validation")):
        seen = {labels.by_spelling[box.label].name for c in sides[side] for box in c.photo.boxes}
        if unseen := [repr(name) for name in labels.ids if name not in seen]:
            remarks.append(f"no {purpose} photo shows {', '.join(unseen)}.")
    return [Problem(str(source), None, remark, "noted") for remark in remarks]


def _write(
    sides: dict[str, list[_Checked]], labels: Labels, draft: Path, console: Console
) -> list[str]:
    def encode(numbered: tuple[int, _Checked]) -> bytes:
        number, each = numbered
        jpeg = Path(each.jpeg).read_bytes()
        advance(each.length)
        return records.record(each.photo, jpeg, each.shape.size, number, labels.by_spelling)

    names, first = [], 1
    lengths = {side: sum(each.length for each in photos) for side, photos in sides.items()}
    with console.transferring("Writing the records", sum(lengths.values())) as advance:
        for side, photos in sides.items():
            numbered = list(enumerate(photos, first))
            first += len(photos)
            count = min(lengths[side] // _SHARD_BYTES + 1, len(photos))
            for index in range(count):
                names.append(output.shard_name(side, index, count))
                output.write(draft / names[-1], _in_parallel(encode, numbered[index::count]))
    if label_map := labels.updated():
        output.write(draft / output.LABEL_MAP, [label_map])
    return names


def _in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, with only a few results ever waiting in memory."""
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 4 * _THREADS:
                yield waiting.popleft().result()
        for future in waiting:
            yield future.result()
