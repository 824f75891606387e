"""Finding the Pulumi CLI, or fetching it once."""

import contextlib
import shutil
import stat
import tempfile
from pathlib import Path

import filelock
import platformdirs
from pulumi.automation import PulumiCommand
from pulumi.automation.errors import InvalidVersionError
from semver import Version

from cloudtrain.console import Console
from cloudtrain.errors import UnreachableError
from cloudtrain.recipes import conda_forge

OLDEST = Version(3, 125, 0)


def download_folder() -> Path:
    return platformdirs.user_cache_path("cloudtrain", appauthor=False) / "pulumi"


def find_pulumi(console: Console, mirror: str | None) -> PulumiCommand:
    if shutil.which("pulumi"):
        with contextlib.suppress(InvalidVersionError):
            return PulumiCommand(version=OLDEST)
    folder = download_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock"), timeout=3600):
        if not folder.exists():
            with (
                console.working("Downloading Pulumi, once"),
                tempfile.TemporaryDirectory(dir=folder.parent) as draft,
            ):
                _fetch(Path(draft, "pulumi"), mirror).rename(folder)
    return PulumiCommand(str(folder), OLDEST)


def _fetch(folder: Path, mirror: str | None) -> Path:
    # conda-forge first: it has mirrors where Pulumi's own site is out of reach.
    try:
        conda_forge.fetch([f"pulumi-core >={OLDEST}", "pulumi-sdk-python"], folder, mirror)
        folder = folder / "Library" if (folder / "Library").exists() else folder
        for program in (folder / "bin").iterdir():
            program.chmod(program.stat().st_mode | stat.S_IXUSR)
    except UnreachableError as first:
        try:
            PulumiCommand.install(str(folder))
        except Exception as error:
            raise UnreachableError(
                f"{first}\nPulumi's own site failed too ({error}). "
                "You can also install Pulumi yourself: cloudtrain uses the one on PATH."
            ) from error
    return folder
