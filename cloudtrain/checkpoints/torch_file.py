"""What `torch.save` writes: a zip archive, or before PyTorch 1.6 a row of pickles."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cloudtrain.checkpoints import pickle_outline
from cloudtrain.checkpoints.archive import Archive
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.interface import BrokenError
from cloudtrain.checkpoints.pickle_outline import Outline, TooIntricateError

PICKLE = "data.pkl"
PREAMBLE = {"version", "byteorder", "serialization_id", ".format_version", ".storage_alignment"}
LEGACY_MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
ELEMENT_SIZES = {
    f"{kind}Storage": size
    for size, kinds in {
        2: "Half BFloat16 Short",
        4: "Float Int QInt32",
        8: "Double Long ComplexFloat",
        16: "ComplexDouble",
    }.items()
    for kind in kinds.split()
}


class OtherArchiveError(BrokenError):
    """A whole archive, but one of `torch.package`, `torch.export` or the like."""


class Contents(NamedTuple):
    outline: Outline | None
    """None when the pickle is too intricate to follow."""
    has_checksums: bool


def is_legacy(head: bytes) -> bool:
    return LEGACY_MAGIC in head[:32]


def read(path: Path) -> Contents:
    with path.open("rb") as file:
        return read_stretch(path, Reader(file, path.name))


def read_stretch(path: Path, whole: Reader) -> Contents:
    """One save, which `whole` is a cursor over, in the file at `path`."""
    if not whole.size:
        raise BrokenError(f"{path.name} is empty")
    if is_legacy(whole.at(0).take(min(whole.size, 32))):
        return Contents(_legacy(whole), has_checksums=False)
    return _zipped(Archive(path, whole), path.name)


def _zipped(archive: Archive, what: str) -> Contents:
    # `set_crc32_options(False)` leaves them all zero.
    has_checksums = any(info.CRC for info in archive.members.values())
    if has_checksums:
        archive.verify()
    # A save that ends in an exception, or Ctrl-C, still leaves a valid archive.
    top = next(iter(archive.members), "").partition("/")[0]
    if f"{top}/{PICKLE}" not in archive.members:
        if PREAMBLE.issuperset(name.rpartition("/")[2] for name in archive.members):
            raise BrokenError(f"{what} was not written to the end")
        raise OtherArchiveError(f"{what} is not what torch.save writes")
    outline = None
    if pickle := archive.stored(f"{top}/{PICKLE}"):
        # The pickle is as it was written, so one that we can't follow is no fault.
        with suppress(TooIntricateError, BrokenError):
            outline = pickle_outline.read(pickle)
    if outline and any(f"{top}/data/{key}" not in archive.members for key in _storages(outline)):
        raise BrokenError(f"{what} was not written to the end")
    return Contents(outline, has_checksums)


def _legacy(whole: Reader) -> Outline | None:
    try:
        _magic, _version, _system, outline, _keys = (pickle_outline.read(whole) for _ in range(5))
    except TooIntricateError:
        return None
    # Each storage follows, as the number of its elements and then their bytes.
    whole.part(sum(8 + size for size in _storages(outline).values()))
    return outline


def _storages(outline: Outline) -> dict[str, int]:
    """The least size in bytes of each block of tensor data, by its key."""
    sizes = {}
    for reference in outline.references:
        match reference:
            case ("storage", str(kind), str(key), _, int(elements), *_):
                sizes[key] = elements * ELEMENT_SIZES.get(kind, 1)
    return sizes
