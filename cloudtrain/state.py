"""What the client remembers of a project: enough for status, fetch and down without the config."""

import contextlib
import os
import re
import shutil
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from cloudtrain.basics import encoding
from cloudtrain.basics.files import write_atomically
from cloudtrain.errors import CloudtrainError
from cloudtrain.records import runs
from cloudtrain.records.runs import Run
from cloudtrain.spending.limits import Terms

VERSION = 1
CONFIG_FILE = "cloudtrain.yaml"
_ID_FILE = ".cloudtrain/id"
_SAVING = threading.Lock()  # each node is served by a thread


def home() -> Path:
    chosen = os.environ.get("CLOUDTRAIN_HOME")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_data_path("cloudtrain", appauthor=False)


def price_cache() -> Path:
    return home() / "prices.csv"


@dataclass
class MachineRecord:
    provider: str
    name: str  # unique, and safe in a path or in a cloud resource's name
    settings: dict[str, Any]  # the config's `machine` section
    mirrors: dict[str, str] = field(default_factory=dict)
    root: str | None = None  # cloudtrain's folder on the host, once we have been there
    prepared: str | None = None  # a fingerprint of what the last finished set-up installed
    gpus: int = 0  # how many that set-up proved
    touched: str | None = None  # the last run or login that may have written files there
    open_to_others: bool = False  # whether other programs have been given a login
    cloud: dict[str, str] = field(default_factory=dict)  # the provider's own notes
    terms: Terms = field(default_factory=Terms)  # the limits in force
    configured: dict[str, str] = field(default_factory=dict)  # the config's, as last seen
    rank: int = 0
    others: "list[MachineRecord]" = field(default_factory=list)  # the nodes after this first one

    @property
    def has_gpu(self) -> bool:
        return self.gpus > 0


@dataclass
class Record:
    path: str
    outputs: str = "outputs"
    checkpoints: str | None = None
    machine: MachineRecord | None = None
    version: int = VERSION


def has_id(folder: Path) -> bool:
    return (folder / _ID_FILE).is_file()


class State:
    """A moved project folder keeps its machine; a copied one starts with none."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.id = _read_id(root) or _id_by_path(root)
        self.record = self._load()

    @property
    def folder(self) -> Path:
        if not self.id:
            self._take_id(os.urandom(6).hex())
        folder = home() / "projects" / str(self.id)
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        return folder

    @property
    def machine_folder(self) -> Path:
        """What is of no use once the machine is given back: its key, what was synced with it."""
        return self.folder / "machine"

    @property
    def last_run(self) -> Run | None:
        """As last seen. It has a file of its own, which needs no lock."""
        if not self.id:
            return None
        return encoding.load_json_if_there(self.folder / "last-run.json", Run, runs.VERSION)

    def saw(self, run: Run | None) -> None:
        if run and run != self.last_run:
            encoding.save_json(self.folder / "last-run.json", run)

    def forget_machine(self) -> None:
        self.record.machine = None
        self.save()
        shutil.rmtree(self.machine_folder, ignore_errors=True)

    def save(self) -> None:
        with _SAVING:
            encoding.save_json(self.folder / "state.json", self.record)

    def name_machine(self, name: str) -> str:
        slug = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:20].strip("-")
        return f"{slug or 'project'}-{self.folder.name}"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """One changing command at a time. The record is read anew under the lock."""
        import filelock

        home().mkdir(parents=True, exist_ok=True)
        # Two first commands at once must agree on the id.
        with filelock.FileLock(home() / "ids.lock", timeout=60):
            self._identify()
            lock = filelock.FileLock(self.folder / "lock")
            if not (self.folder / "state.json").exists():
                self.save()
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            raise CloudtrainError(
                "Another cloudtrain command is working on this project. "
                "Wait until it has finished, then try again."
            ) from None
        try:
            self.record = self._load()
            self.save()  # the folder may have moved
            yield
        finally:
            lock.release()

    def _identify(self) -> None:
        self.id = _read_id(self.root)
        if not self.id and (lost := _id_by_path(self.root)):
            self._take_id(lost)
        self.record = self._load()

    def _take_id(self, project_id: str) -> None:
        self.id = project_id
        write_atomically(self.root / _ID_FILE, f"{project_id}\n".encode())
        (self.root / _ID_FILE).with_name(".gitignore").write_text("*\n")

    def _load(self) -> Record:
        file = home() / "projects" / (self.id or "") / "state.json"
        if not (self.id and file.exists()):
            return Record(str(self.root))
        record = encoding.load_json(file, Record, VERSION)
        original = Path(record.path)
        if _read_id(original) == self.id and not original.samefile(self.root):
            self.id = None
            return Record(str(self.root))
        record.path = str(self.root)
        return record


class Visit(State):
    """A machine whose project folder is not on this computer. Its results go to `root`."""

    def __init__(self, root: Path, name: str, record: Record) -> None:
        self.root, self.id, self.record = root, name, record

    def _identify(self) -> None:
        pass

    def _load(self) -> Record:
        return self.record


def _read_id(root: Path) -> str | None:
    found = (root / _ID_FILE).read_bytes().strip() if has_id(root) else b""
    return found.decode() if re.fullmatch(rb"[0-9a-f]{12}", found) else None


def all_records() -> dict[str, Record]:
    found = {}
    for file in sorted(home().glob("projects/*/state.json")):
        with contextlib.suppress(CloudtrainError, OSError):
            found[file.parent.name] = encoding.load_json(file, Record, VERSION)
    return found


def _id_by_path(root: Path) -> str | None:
    """`git clean` deletes the id, and the machine must not be forgotten with it."""
    for name, record in all_records().items():
        if record.path == str(root) and record.machine and record.machine.provider != "local":
            return name
    return None


def client_id() -> str:
    """Tells this computer from others; its host name may change with the network."""
    if not (file := home() / "client-id").exists():
        write_atomically(file, os.urandom(8).hex().encode())
    return f"{file.read_text()} {home()}"
