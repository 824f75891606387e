"""What a checkpoint's path says about it, for names as people write them."""

import re
from dataclasses import dataclass
from enum import IntEnum

SUFFIX = re.compile(r"(?:\.weights)?\.(?:keras|h5|hdf5|json)$")

# Numbers that count nothing: dates with their times, Unix times, shards, and losses such as 0.35.
NOT_A_COUNT = re.compile(
    r"(?<!\d)20\d\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?(?:0[1-9]|[12]\d|3[01])"
    r"(?:[-_t ]?\d\d(?:[-_:.]?\d\d){1,2})?(?!\d)"
    r"|\d{10,}"
    r"|(?<!\d)\d{5}-of-\d{5}"
    r"|(?<!\d)(?:(?:0|[1-9]\d*)\.\d+(?:e[-+]\d+)?(?!\.?\d)|\de[-+]\d+)"
)
# Labels of a count, the most telling first. They count in a folder's name too.
LABELLED = [
    re.compile(rf"(?<![a-z])(?:{labels})[-_.= ]?(\d+)")
    for labels in ("step|iter|iteration", "epoch|ep", "ckpt|checkpoint|chkpt|cp")
]
# Lightning's step goes on across epochs.
EPOCH_OF_STEP = re.compile(r"(?<=epoch=)\d+(?=-step=$)")
# A number with no label: `generator-100` and `model7`, but not `resnet50` or `3d`.
BARE = re.compile(r"(?<![a-z\d])(?:([a-z]+)[-_.= ]|model|weights|e)?(\d+)(?![a-z\d])")
NOT_A_COUNTER = re.compile(
    r"v|version|fold|seed|run|trial|rank|lr|bs|batch|size|loss|acc|accuracy|vgg|[a-z]+net"
)

TEMPORARY_FILE = re.compile(
    r"^\.(?!$)|(?<![a-z])(?:tmp|partial|incomplete)(?![a-z])|[._]temp(?:\.|$)"
)
TEMPORARY_FOLDER = re.compile(
    r".+\.(?:tmp|temp|partial|orbax-checkpoint-tmp(?:-\d+)?)|tmp-checkpoint-\d+|workertemp_\d+"
)
# TensorFlow writes shards as PREFIX_temp/part-00000-of-00002 before it merges them.
UNMERGED_SHARD = re.compile(r"_temp(?:_[0-9a-f]+)?/part-\d+(?:-of-\d+)?$")

LATEST_WORDS = {"last", "latest"}
CHECKPOINT_WORDS = {"ckpt", "checkpoint", "chkpt", "backup", "interrupted", *LATEST_WORDS}
SAVED_WORDS = {"model", "weights", "snapshot", "step", "iter", "epoch", "best", "final"}
COMPANION_WORDS = {"optimizer", "optim", "scheduler", "scaler", "rng"}


class Role(IntEnum):
    """What a file was saved for. Training resumes from the lowest role that is present."""

    CHECKPOINT = 0
    MODEL = 1
    FINAL = 2
    BEST = 3


@dataclass(frozen=True)
class Name:
    count: int | None
    """Of steps, epochs or saves."""
    series: str
    """Equal for the paths that one line of a script writes over time."""
    role: Role
    says_latest: bool
    order: tuple[int, tuple[str | int, ...]]
    """Sorts a series from old to new."""


def parse(path: str) -> Name:
    lower = path.lower()
    stem = SUFFIX.sub("", lower)
    text = NOT_A_COUNT.sub("#", stem)
    count, series = None, text
    if span := _count_span(text):
        count = int(text[slice(*span)])
        series = EPOCH_OF_STEP.sub("#", text[: span[0]]) + re.sub(r"\d+", "#", text[span[0] :])

    words = set(re.findall(r"[a-z]+", text))
    own_words = set(re.findall(r"[a-z]+", text.rpartition("/")[2]))
    says_latest = count is None and bool(words & LATEST_WORDS)
    # `final_run/ckpt-3` is a checkpoint, though `final/model.keras` is not.
    telling = words if count is None and not own_words & LATEST_WORDS else own_words
    if any(word.startswith("best") for word in telling) or "best" in text.split("/"):
        role = Role.BEST
    elif "final" in telling:
        role = Role.FINAL
    elif count is not None or says_latest or own_words & CHECKPOINT_WORDS:
        role = Role.CHECKPOINT
    else:
        role = Role.MODEL

    natural = tuple(int(s) if n % 2 else s for n, s in enumerate(re.split(r"(\d+)", path)))
    order = (-1 if count is None else count, natural)
    return Name(count, series + lower[len(stem) :], role, says_latest, order)


def says_saved(name: str) -> bool:
    """Whether a file's name has a word for a model or a checkpoint."""
    return not (SAVED_WORDS | CHECKPOINT_WORDS).isdisjoint(re.findall(r"[a-z]+", name.lower()))


def is_companion(path: str) -> bool:
    """Whether this is the optimizer or the like, saved apart from the model."""
    words = re.findall(r"[a-z]+", path.lower().rpartition("/")[2])
    return bool(words) and words[0] in COMPANION_WORDS and "model" not in words


def is_temporary(path: str) -> bool:
    """Whether this is a save in progress, which the trainer will rename or delete."""
    *folders, name = path.lower().split("/")
    return bool(
        TEMPORARY_FILE.search(name)
        or UNMERGED_SHARD.search(path)
        or any(TEMPORARY_FOLDER.fullmatch(folder) for folder in folders)
    )


def _count_span(text: str) -> tuple[int, int] | None:
    for pattern in LABELLED:
        if matches := list(pattern.finditer(text)):
            return matches[-1].span(1)
    for match in BARE.finditer(text, text.rfind("/") + 1):
        if not NOT_A_COUNTER.fullmatch(match[1] or ""):
            return match.span(2)
    folder = re.search(r"(?:^|/)(\d+)/[^/]*$", text)
    return folder.span(1) if folder else None
