"""PyTorch and Lightning files. Their suffixes are not theirs alone, so the first bytes decide."""

from collections.abc import Collection, Sequence
from pathlib import Path

from cloudtrain.checkpoints import archive, naming, steps, torch_file
from cloudtrain.checkpoints.interface import Format, NotACheckpointError, UnverifiedError
from cloudtrain.checkpoints.pickle_outline import Outline

SUFFIXES = (".pt", ".pth", ".ckpt", ".pth.tar", ".pt.tar")
ANYONES_SUFFIX = ".bin"
STARTS = (archive.SIGNATURE, b"\x80\x02" + torch_file.LEGACY_MAGIC)
# What an archive begins with, under its one folder: `torch.save`, a failed one, and TorchScript.
FIRST_MEMBERS = (b"data.pkl", b"version", b".data/", b"byteorder", b"data/", b"code/")


class PyTorch(Format):
    name = "pytorch"

    def find(self, folder: Path, names: Collection[str]) -> dict[str, list[str]]:
        return {name: [name] for name in names if _may_be_torch(name.lower())}

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        if not _is_torch(path):
            raise NotACheckpointError
        try:
            outline, has_checksums = torch_file.read(path)
        except torch_file.OtherArchiveError as error:
            raise NotACheckpointError from error
        if outline and not _holds_weights(outline) and not _is_named_so(path):
            raise NotACheckpointError
        saved = outline.value if outline and isinstance(outline.value, dict) else {}
        step = steps.find(saved, *map(saved.get, steps.HOLDERS))
        if not has_checksums:
            raise UnverifiedError(step)
        return step


def _may_be_torch(name: str) -> bool:
    if name.endswith(ANYONES_SUFFIX):
        return naming.says_saved(name) or naming.parse(name).count is not None
    return name.endswith(SUFFIXES)


def _is_named_so(path: Path) -> bool:
    return naming.says_saved(path.name) or path.suffix.lower() == ".ckpt"


def _is_torch(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(512)
    has_suffix = path.name.lower().endswith(SUFFIXES)
    if torch_file.is_legacy(head):
        return True
    if head.startswith(archive.SIGNATURE):
        if (name := archive.first_name(head)) is None:
            return True  # cut, whatever it was
        return name.partition(b"/")[2].startswith(FIRST_MEMBERS if has_suffix else FIRST_MEMBERS[0])
    if any(head):
        return any(start.startswith(head) for start in STARTS)
    # Empty, or zeros after a power cut: only the name can speak for it.
    if not has_suffix:
        return not head and naming.says_saved(path.name)
    is_numbered = naming.parse(path.name).count is not None
    return path.suffix.lower() != ".pth" or is_numbered or _is_named_so(path)


def _holds_weights(outline: Outline) -> bool:
    """A lone tensor is data, and a file with no tensor is settings."""
    return bool(outline.references) and not (outline.value == {} and len(outline.references) == 1)
