"""What cloudtrain itself needs of this computer."""

import contextlib
import os
import platform
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from cloudtrain import __version__, state
from cloudtrain.console import size_text
from cloudtrain.doctor.findings import Findings
from cloudtrain.doctor.running import run_here

if TYPE_CHECKING:
    from cloudtrain.config import Config

_FULL, _TIGHT = 200e6, 5e9


def check(findings: Findings, folder: Path) -> None:
    system = {"Darwin": "macOS"}.get(platform.system(), platform.system())
    python = f"Python {platform.python_version()}"
    findings.add("cloudtrain", "ok", f"{__version__} on {python}, {system} {platform.machine()}")

    move = "Make it a folder that you may write to, or name another in CLOUDTRAIN_HOME."
    with findings.checking("state folder", fix=move):
        home = state.home()
        if (there := _existing(home)).is_dir() and os.access(there, os.W_OK | os.X_OK):
            findings.add("state folder", "ok", str(home))
        else:
            findings.add("state folder", "failed", f"{home} can't be written to", move)

    with findings.checking("disk"):
        free = shutil.disk_usage(_existing(folder)).free
        found, fix = f"{size_text(free)} free", "Free some space: results come home to this disk."
        if free < _TIGHT:
            findings.add("disk", "failed" if free < _FULL else "warning", found, fix)
        else:
            findings.add("disk", "ok", found)


def check_for_aws(findings: Findings, config: "Config") -> None:
    import boto3
    from botocore.exceptions import BotoCoreError

    from cloudtrain.infra import access

    with findings.checking("Pulumi"):
        findings.add("Pulumi", "ok", _pulumi())
    with findings.checking("address"):
        region = next(iter(config.machine.regions), "")
        with contextlib.suppress(BotoCoreError):  # the account's checks report it
            region = region or boto3.Session().region_name or ""
        allowed = config.machine.ssh_cidr or access.own_address(in_china=region.startswith("cn-"))
        findings.add("address", "ok", f"SSH will be open to {allowed}")


def _pulumi() -> str:
    if program := shutil.which("pulumi"):
        answer = run_here([program, "version"], 20, env={"PULUMI_SKIP_UPDATE_CHECK": "true"})
        if answer and (version := re.search(r"\d+\.\d+\.\d+", answer.text)):
            return f"{version[0]} is on PATH"
    cached = platformdirs.user_cache_path("cloudtrain", appauthor=False) / "pulumi"
    return "downloaded earlier" if cached.exists() else "not here yet; `up` downloads it once"


def _existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.lexists(each))
