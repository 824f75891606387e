"""The programs that tests need. `python -m tests.tools` installs those that are missing."""

import asyncio
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import platformdirs
from filelock import FileLock

# Read at import, before any test changes them.
CACHE = platformdirs.user_cache_path("cloudtrain-tests")
SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])

PACKAGES = {
    "gcc": "gcc",
    "curl": "curl",
    "openssl": "openssl",
    "pgrep": "procps-ng",
    "ssh": "openssh",
    "ssh-add": "openssh",
    "ssh-agent": "openssh",
    "ssh-keygen": "openssh",
    "sshd": "openssh",
}


def program(name):
    """The machine's own copy of a program, else conda-forge's."""
    if found := shutil.which(name, path=SEARCH_PATH):
        return Path(found).absolute()
    return installed(PACKAGES[name]) / "bin" / name


def library(source, name):
    """The folder of a shared library that is compiled from one C file."""
    folder = CACHE / "tools" / f"{name}-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / name).exists():
            command = [program("gcc"), "-shared", "-fPIC", "-o", folder / name, source]
            subprocess.run(command, check=True)
    return folder


def installed(package):
    prefix = CACHE / "tools" / package
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / ".complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(install(package, prefix))
            (prefix / ".complete").touch()
    return prefix


async def install(package, prefix):
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    for name in PACKAGES:
        print(f"{name}: {program(name)}")
