"""What cloudtrain itself needs of this computer."""

import contextlib
import os
import platform
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from cloudtrain import __version__, state
from cloudtrain.basics.words import size_text
from cloudtrain.doctor.findings import Findings
from cloudtrain.infra.regions import in_china
from cloudtrain.recipes.running import run_here

if TYPE_CHECKING:
    from cloudtrain.config import Config

FULL, TIGHT = 200e6, 5e9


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
        if free < TIGHT:
            findings.add("disk", "failed" if free < FULL else "warning", found, fix)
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
        allowed = config.machine.ssh_cidr or access.own_address(in_china=in_china(region))
        findings.add("address", "ok", f"SSH will be open to {allowed}")


def _pulumi() -> str:
    from cloudtrain.infra import pulumi_cli

    passed_over = ""
    if program := shutil.which("pulumi"):
        answer = run_here([program, "version"], 20, env={"PULUMI_SKIP_UPDATE_CHECK": "true"})
        if answer and (version := re.search(r"\d+\.\d+\.\d+", answer.text)):
            if pulumi_cli.OLDEST.compare(version[0]) <= 0:
                return f"{version[0]} is on PATH"
            passed_over = f" ({version[0]} on PATH is too old)"
    if pulumi_cli.download_folder().exists():
        return f"downloaded earlier{passed_over}"
    return f"not here yet; `up` downloads it once{passed_over}"


def _existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.lexists(each))
