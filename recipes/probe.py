"""What a host has, learned in one command."""

import re
from collections import defaultdict
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts.base import Host

Version = tuple[int, ...]

# What belongs to one login session, or to a Python environment that the job does not use.
_OF_THE_SESSION = re.compile(
    r"_|PWD|OLDPWD|SHLVL|PS\d|PROMPT_COMMAND|TERM|LS_COLORS|HIST\w*|SSH_\w+|TMUX\w*|XDG_SESSION\w+"
    r"|VIRTUAL_ENV\w*|MOTD_SHOWN"
)


class Program(NamedTuple):
    version: Version
    path: str


@dataclass
class Facts:
    root: str  # all that cloudtrain puts on the host lies under it
    arch: str
    login: dict[str, str]  # what an interactive login adds to the environment
    variables: dict[str, str]  # those that steer installers
    pip_configs: list[str]
    uv_configs: list[str]
    certificates: list[str]
    uvs: list[Program]
    pythons: list[Program]  # the user's default first
    gpus: list[str]
    has_nvidia_hardware: bool
    driver_error: str | None


def script_text(name: str) -> str:
    return files("cloudtrain.recipes").joinpath("scripts", name).read_text("utf-8")


def script(name: str, *arguments: str) -> list[str]:
    """The command that runs one of our shell scripts, which need not be on the host."""
    return ["bash", "--norc", "-c", script_text(name), name, *arguments]


def parse_version(text: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", text)))


def probe(host: Host, folder: str) -> Facts:
    result = host.run(script("probe.sh", folder, "yes" if host.bare_environment else "no"))
    found: dict[str, list[str]] = defaultdict(list)
    for record in result.output.decode(errors="surrogateescape").split("\0"):
        kind, _, value = record.partition(" ")
        found[kind].append(value)

    system, _, arch = "".join(found["system"]).partition(" ")
    if system != "Linux":
        raise CloudtrainError(f"{host.name} does not run Linux. Choose a machine that does.")
    if not found["writable"]:
        raise CloudtrainError(
            f"Can't write to {found['root'][0]} on {host.name}. "
            "Set `machine.dir` to a folder that you may write to."
        )
    login = dict(line.split("=", 1) for line in found["login"])
    ranked = sorted((line.split(" ", 1) for line in found["python"]), key=lambda p: int(p[0]))
    return Facts(
        root=found["root"][0],
        arch=arch,
        login={name: value for name, value in login.items() if not _OF_THE_SESSION.fullmatch(name)},
        variables=dict(line.split("=", 1) for line in found["variable"]),
        pip_configs=found["pip-config"],
        uv_configs=found["uv-config"],
        certificates=found["certificates"],
        uvs=[_program(line) for line in found["uv"]],
        pythons=[_program(line) for _, line in ranked],
        gpus=[line.split(",")[0] for line in found["gpu"] if line],
        has_nvidia_hardware=bool(found["nvidia-hardware"]),
        driver_error=next(iter(found["driver-error"]), None),
    )


def _program(line: str) -> Program:
    version, path = line.split(" ", 1)
    return Program(parse_version(version), path)
