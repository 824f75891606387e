"""Times the check of a large checkpoint against a plain read, and a survey of many files.

    python -m benchmarks.checkpoints [--megabytes 1024] [--folder DIR] [formats] [scale]

Needs Linux, and no framework: it enlarges the samples in tests/samples, or imitates them.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import struct
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from cloudtrain.checkpoints import newest, superseded, survey
from cloudtrain.checkpoints.binary import CHUNK
from cloudtrain.checkpoints.bundle_index import MAGIC
from cloudtrain.checkpoints.crc import masked_crc32c

SAMPLES = Path(__file__).parent.parent / "tests" / "samples"
TENSOR = random.Random(0).randbytes(4 << 20)
ROUNDS = 5


def write_safetensors(folder: Path, tensors: int) -> None:
    size = len(TENSOR)
    header = {
        f"w{n}": {"dtype": "U8", "shape": [size], "data_offsets": [n * size, (n + 1) * size]}
        for n in range(tensors)
    }
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.writelines([struct.pack("<Q", len(text)), text, *[TENSOR] * tensors])


def write_pytorch(folder: Path, tensors: int, name: str = "model.pt") -> None:
    # The opcodes that torch.save writes for one entry of a state dict, less the memo.
    def text(value: str) -> bytes:
        return b"X" + struct.pack("<I", len(value)) + value.encode()

    size = b"J" + struct.pack("<I", len(TENSOR))
    entries = (
        text(f"w{n}")
        + (b"ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") + b"ctorch\nByteStorage\n")
        + (text(str(n)) + text("cpu") + size + b"tQK\0" + size + b"\x85K\1\x85\x89}tR")
        for n in range(tensors)
    )
    with zipfile.ZipFile(folder / name, "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02}(" + b"".join(entries) + b"u.")
        for n in range(tensors):
            archive.writestr(f"model/data/{n}", TENSOR)
        archive.writestr("model/version", "3\n")


def write_trainer(folder: Path, tensors: int) -> None:
    folder = shutil.copytree(SAMPLES / "pytorch/trainer/checkpoint-2", folder / "checkpoint-2")
    write_safetensors(folder, tensors // 3)
    write_pytorch(folder, tensors - tensors // 3, "optimizer.pt")  # Adam keeps two values a weight


def _hdf5(tensors: int) -> Iterator[bytes]:
    data = bytearray((SAMPLES / "trained.weights.h5").read_bytes())
    struct.pack_into("<Q", data, 40, len(data) + tensors * len(TENSOR))  # the file's declared end
    return iter([bytes(data), *[TENSOR] * tensors])


def write_hdf5(folder: Path, tensors: int) -> None:
    with (folder / "model.weights.h5").open("wb") as file:
        file.writelines(_hdf5(tensors))


def write_keras(folder: Path, tensors: int) -> None:
    with zipfile.ZipFile(folder / "model.keras", "w") as archive:
        for name in ("metadata.json", "config.json"):
            archive.writestr(name, "{}")
        with archive.open("model.weights.h5", "w", force_zip64=True) as member:
            member.writelines(_hdf5(tensors))


def write_tensorflow(folder: Path, tensors: int) -> None:
    index = bytearray()

    def varints(*values: int) -> bytes:
        data = bytearray()
        for value in values:
            while value >= 0x80:
                data.append(value & 0x7F | 0x80)
                value >>= 7
            data.append(value)
        return bytes(data)

    def add_block(rows: dict[bytes, bytes]) -> bytes:
        body = b"".join(varints(0, len(k), len(v)) + k + v for k, v in rows.items())
        body += struct.pack("<II", 0, 1)
        handle = varints(len(index), len(body))
        index.extend(body + struct.pack("<BI", 0, masked_crc32c(body + b"\0")))
        return handle

    crc = struct.pack("<BI", 6 << 3 | 5, masked_crc32c(TENSOR))
    rows = {b"": varints(1 << 3, 1)}
    for n in range(tensors):
        rows[b"w%06d" % n] = varints(1 << 3, 1, 4 << 3, n * len(TENSOR), 5 << 3, len(TENSOR)) + crc
    data = add_block(rows)
    footer = add_block({}) + add_block({b"x": data})
    (folder / "ckpt.index").write_bytes(index + footer.ljust(40, b"\0") + MAGIC)
    with (folder / "ckpt.data-00000-of-00001").open("wb") as file:
        file.writelines([TENSOR] * tensors)


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "TensorFlow": write_tensorflow,
    ".keras": write_keras,
    "PyTorch": write_pytorch,
    "Trainer": write_trainer,
    "HDF5": write_hdf5,
    "safetensors": write_safetensors,
}


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def compare(outputs: Path, cache: Path) -> list[str]:
    files = [path for path in outputs.rglob("*") if path.is_file()]

    def evict() -> None:
        for path in files:
            with path.open("rb") as file:
                os.fsync(file.fileno())  # dirty pages would stay
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def read() -> None:
        buffer = bytearray(CHUNK)
        for path in files:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    def check(cache: Path | None = None) -> None:
        found = newest(survey(outputs, cache=cache))
        assert found and found.verified

    cells = []
    for prepare in (evict, read):
        times: dict[Callable[[], None], list[float]] = {read: [], check: []}
        for _ in range(ROUNDS):
            for action, taken in times.items():
                prepare()
                taken.append(timed(action))
        reading, checking = map(statistics.median, times.values())
        cells += [f"{reading:.3f}", f"{checking:.3f} ({checking / reading:.1f}x)"]
    check(cache)
    return [*cells, f"{statistics.median(timed(lambda: check(cache)) for _ in range(ROUNDS)):.4f}"]


def formats(scratch: Path, megabytes: int) -> None:
    print("Format | Cold read | Cold check | Warm read | Warm check | Second survey")
    for name, write in WRITERS.items():
        (outputs := scratch / "outputs").mkdir()
        write(outputs, (megabytes << 20) // len(TENSOR))
        print(name, *compare(outputs, scratch / "cache"), sep=" | ", flush=True)
        shutil.rmtree(outputs)


def scale(scratch: Path) -> None:
    print("Other files | Checkpoints | First survey | Second survey | Second, with a pattern")
    outputs, cache = scratch / "many", scratch / "cache"
    (outputs / "images").mkdir(parents=True)

    def look(pattern: str | None = None) -> None:
        superseded(survey(outputs, cache=cache, pattern=pattern))

    done = 0
    for count in (1250, 2500, 5000):
        for step in range(done, count):
            shutil.copyfile(SAMPLES / "pytorch/weights.pt", outputs / f"step-{step}.pt")
            for n in range(80):
                os.mknod(outputs / "images" / f"{step}-{n}.png")
        done = count
        cache.unlink(missing_ok=True)
        times = timed(look), timed(look), timed(lambda: look("step-*.pt"))
        print(count * 80, count, *(f"{seconds:.2f}" for seconds in times), sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["formats", "scale"])
    parser.add_argument("--megabytes", type=int, default=1024)
    parser.add_argument("--folder", help="on a real disk: a tmpfs has no cold cache")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        if "formats" in arguments.parts:
            formats(Path(scratch), arguments.megabytes)
        if "scale" in arguments.parts:
            scale(Path(scratch))


if __name__ == "__main__":
    main()
