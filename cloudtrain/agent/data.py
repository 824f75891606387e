"""Putting one entry of the `data` key in its place: a link to a download or to a host's folder."""

import hashlib
import os
import shutil
import sys
import tarfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from cloudtrain.agent.journal import exclusive
from cloudtrain.agent.place import Place
from cloudtrain.basics import encoding
from cloudtrain.basics.words import size_text
from cloudtrain.errors import CloudtrainError, explained
from cloudtrain.records.needs import Download, Order
from cloudtrain.transfer.tree import check_path

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_REPORT_EVERY = 10


def provide(place: Place, folder: str) -> None:
    order = encoding.convert(encoding.unpack(sys.stdin.buffer.read()), Order)
    try:
        with explained("the machine"):
            _provide(place.work / order.place, Path(folder), order)
    except CloudtrainError as error:
        sys.exit(str(error))


def _provide(link: Path, source: Path, order: Order) -> None:
    if link.exists() and not link.is_symlink():
        raise CloudtrainError(f"{link} exists already. Move it away, or choose another place.")
    if order.downloads:
        source.parent.mkdir(parents=True, exist_ok=True)
        with exclusive(source.with_suffix(".lock")):
            if not source.exists():
                _fetch(order, source)
    elif not source.exists():
        raise CloudtrainError(f"There is no {source} on the machine.")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(source)


def _fetch(order: Order, target: Path) -> None:
    from cloudtrain.agent.download import download

    scratch, done, reported = target.with_suffix(".partial"), 0, time.monotonic()
    ready = scratch / "data"

    def advance(size: int) -> None:
        nonlocal done, reported
        done += size
        if time.monotonic() - reported > _REPORT_EVERY:
            reported = time.monotonic()
            print(f"  {size_text(done)} downloaded", flush=True)

    def get(wanted: Download) -> None:
        check_path(wanted.path or "data")
        if not (file := ready / wanted.path).exists():
            download(wanted.url, file, advance)
        if wanted.sha256:
            with file.open("rb") as stream:
                actual = hashlib.file_digest(stream, "sha256").hexdigest()
            if actual != wanted.sha256:
                file.unlink()
                raise CloudtrainError(f"Its sha256 is {actual}, not {wanted.sha256}.")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(get, order.downloads))
    name = urlsplit(order.downloads[0].url).path.lower()
    if ready.is_file() and name.endswith(_ARCHIVES) and not order.place.lower().endswith(_ARCHIVES):
        ready = _unpack(ready, scratch / "unpacked", is_zip=name.endswith(".zip"))
    ready.rename(target)
    shutil.rmtree(scratch)


def _unpack(archive: Path, folder: Path, *, is_zip: bool) -> Path:
    """Only plain files and folders come out, so none can lead elsewhere."""

    def write(name: str, stream: IO[bytes] | None, mode: int) -> None:
        path = os.path.normpath(name)
        if stream and not path.startswith("__MACOSX/"):
            if path.startswith(("/", "../")):
                raise ValueError(f"{name} would land outside its folder")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with stream, (folder / path).open("wb") as file:
                shutil.copyfileobj(stream, file, 1 << 20)
            if mode & 0o100:
                (folder / path).chmod(0o755)

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        if is_zip:
            with zipfile.ZipFile(archive) as zipped:
                for info in zipped.infolist():
                    stream = None if info.is_dir() else zipped.open(info)
                    write(info.filename, stream, info.external_attr >> 16)
        else:
            with tarfile.open(archive) as tar:
                for member in tar:
                    write(member.name, tar.extractfile(member), member.mode)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, KeyError, ValueError) as error:
        archive.unlink()
        raise CloudtrainError(f"It can't be unpacked: {str(error).splitlines()[0]}") from error
    # Most archives wrap everything in one folder of their own name.
    top = list(folder.iterdir())
    return top[0] if len(top) == 1 and top[0].is_dir() else folder
