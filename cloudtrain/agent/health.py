"""How the backups are going."""

from dataclasses import dataclass
from pathlib import Path

from cloudtrain.agent.place import Place
from cloudtrain.basics import encoding

_VERSION = 1


@dataclass
class BackupHealth:
    good: float | None = None  # the time of the last good one
    run: str | None = None  # and its run
    problem: str | None = None  # of the latest attempt
    version: int = _VERSION

    @staticmethod
    def file(place: Place) -> Path:
        return place.home / "backup.json"

    @classmethod
    def of(cls, place: Place) -> "BackupHealth":
        return encoding.load_json_if_there(cls.file(place), cls, _VERSION) or cls()
