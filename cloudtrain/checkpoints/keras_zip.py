"""Keras's `.keras`: a zip archive of the model's config and its weights in HDF5."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from cloudtrain.checkpoints import hdf5
from cloudtrain.checkpoints.binary import CHUNK, Reader
from cloudtrain.checkpoints.interface import BrokenError, Format, NotACheckpointError
from cloudtrain.checkpoints.keras_h5 import verify_weights

if TYPE_CHECKING:
    from zipfile import ZipInfo

CONFIG, METADATA = "config.json", "metadata.json"
WEIGHTS, NUMPY_WEIGHTS = "model.weights.h5", "model.weights.npz"
STORED = 0


class KerasZip(Format):
    name = "keras"

    def find(self, folder: Path, names: Collection[str]) -> dict[str, list[str]]:
        return {name: [name] for name in names if name.lower().endswith(".keras")}

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        with path.open("rb") as file:
            whole = Reader(file, path.name)
            if not whole.size:
                raise BrokenError(f"{path.name} is empty")
            if whole.take(len(hdf5.SIGNATURE)) == hdf5.SIGNATURE:  # older Keras wrote plain HDF5
                return verify_weights(whole)

            members = _checked_members(file, path.name)
            # A save that ends in an exception still leaves a valid archive.
            if not members.keys() & {WEIGHTS, NUMPY_WEIGHTS}:
                raise BrokenError(f"{path.name} holds no weights")
            whole.expect(members.keys() >= {CONFIG, METADATA})
            weights = members.get(WEIGHTS)
            if weights and weights.compress_type == STORED:
                with suppress(NotACheckpointError):
                    return verify_weights(_in_place(whole, weights))
        return None


def _checked_members(file: BinaryIO, name: str) -> dict[str, "ZipInfo"]:
    """Read every member to its end, which is where zipfile compares the CRC."""
    import zipfile

    problem = "is cut short"  # the archive's directory is written last
    try:
        with zipfile.ZipFile(file) as archive:
            problem = "is damaged"
            for info in archive.infolist():
                with archive.open(info) as member:
                    while member.read(CHUNK):
                        pass
            return {info.filename: info for info in archive.infolist()}
    except OSError:
        raise
    except Exception as error:  # zipfile and each decompressor have errors of their own
        raise BrokenError(f"{name} {problem}") from error


def _in_place(archive: Reader, member: "ZipInfo") -> Reader:
    """A stored member where it lies: seeking through zipfile would read it again and again."""
    header = archive.at(member.header_offset + 26)
    name_size, extra_size = header.integer(2), header.integer(2)
    return header.at(header.position + name_size + extra_size, member.file_size)
