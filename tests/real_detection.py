"""A Python with an Object Detection stack, made once and kept in the user's cache.

`python -m tests.real_detection [VERSION]` prints its path.
"""

import asyncio
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from uv import find_uv_bin

ROOT = Path(__file__).parent.parent
LAUNCHER = ROOT / "recipes/cloudtrain_detection"
CURRENT, K80, TF1 = "2.22.1", "2.14.1", "1.15.5"
PYTHONS = {CURRENT: "3.12", K80: "3.11", TF1: "3.7"}


def detection_python(version: str = CURRENT) -> Path:
    """The stack's interpreter, which imports the launcher from the working tree."""
    recipe = bytes(ROOT) + b"".join(path.read_bytes() for path in _locks(version))
    cache = user_cache_path("cloudtrain-tests", ensure_exists=True)
    environment = cache / f"object-detection-{version}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    python = environment / "bin" / "python"
    ready = environment / "ready"
    with FileLock(f"{environment}.lock"):
        if not (ready.exists() and python.exists()):
            build(version, environment)
            ready.touch()
    return python


def build(version: str, environment: Path) -> Path:
    """A new environment, for a test that changes it. Returns its interpreter."""
    packages, api = _locks(version)
    python = environment / "bin" / "python"
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "-p", _base(PYTHONS[version]), environment], check=True)
    install = [*uv, "pip", "install", "-p", python]
    subprocess.run([*install, "-r", packages], check=True)
    subprocess.run([*install, "--no-deps", "--require-hashes", "-r", api], check=True)
    if version != TF1:
        metadata = ROOT / "recipes/locks/tflite-metadata.txt"
        subprocess.run([*install, "--no-deps", "--require-hashes", "-r", metadata], check=True)
    (site,) = environment.glob("lib/python*/site-packages")
    (site / LAUNCHER.name).symlink_to(LAUNCHER)
    return python


def _locks(version: str) -> list[Path]:
    return [ROOT / f"recipes/locks/object-detection-{version}{end}.txt" for end in ("", "-api")]


def _base(version: str) -> Path:
    """This Python if it is that version, else one from conda-forge."""
    if sys.version.startswith(f"{version}."):
        return Path(sys.executable)
    folder = user_cache_path("cloudtrain-tests", ensure_exists=True) / f"python-{version}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            asyncio.run(_install_python(version, folder))
            (folder / "ready").touch()
    return folder / "bin" / "python"


async def _install_python(version: str, folder: Path) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    specs = [f"python {version}.* *_cpython"]
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    print(detection_python(*sys.argv[1:]))
