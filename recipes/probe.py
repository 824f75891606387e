"""What a host has, learned in one command."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from importlib.resources import files
from typing import NamedTuple

from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts.base import Host
from cloudtrain.recipes.compatibility import TABLE, Architecture, Version, parse_version

NVIDIA = 0x10DE
_OTHER_VENDORS = {0x1002: "AMD", 0x8086: "Intel", 0x106B: "Apple"}
HANGS = "nvidia-smi hangs"
# What belongs to one login session, or to a Python environment that the job does not use.
_OF_THE_SESSION = re.compile(
    r"_|PWD|OLDPWD|SHLVL|PS\d|PROMPT_COMMAND|TERM|LS_COLORS|HIST\w*|SSH_\w+|TMUX\w*|XDG_SESSION\w+"
    r"|VIRTUAL_ENV\w*|MOTD_SHOWN|CLOUDTRAIN_DUMP"
)


class UnwritableError(CloudtrainError):
    """The folder that was to hold our files."""


class Program(NamedTuple):
    version: Version
    path: str


class Card(NamedTuple):
    """A GPU as a working driver shows it."""

    name: str
    driver: int
    pci_id: int
    capability: Version

    @property
    def architecture(self) -> Architecture | None:
        if self.capability:
            return TABLE.by_capability(self.capability)
        return TABLE.by_pci_id(self.pci_id)


@dataclass
class Facts:
    host: str
    root: str = ""  # all that cloudtrain puts on the host lies under it
    home: str = ""
    arch: str = "x86_64"
    login: dict[str, str] = field(default_factory=dict)  # what an interactive login adds
    variables: dict[str, str] = field(default_factory=dict)  # those that steer installers
    pip_configs: list[str] = field(default_factory=list)
    uv_configs: list[str] = field(default_factory=list)
    certificates: list[str] = field(default_factory=list)
    uvs: list[Program] = field(default_factory=list)
    pythons: list[Program] = field(default_factory=list)  # the user's default first

    cards: list[Card] = field(default_factory=list)
    nvidia_devices: list[int] = field(default_factory=list)  # PCI ids, seen with no driver too
    gpu_vendors: list[int] = field(default_factory=list)
    has_nvswitch: bool = False
    nvidia_device_files: bool = False
    driver_error: str | None = None
    # Looked at only when the driver is missing.
    distribution: str = ""
    in_container: bool = False
    privilege: str = "none"  # root, sudo, password (sudo with one) or none

    @property
    def architectures(self) -> list[Architecture]:
        """Of the NVIDIA GPUs that the table knows, with or without a driver."""
        by_cards = [card.architecture for card in self.cards]
        return [*filter(None, by_cards or map(TABLE.by_pci_id, self.nvidia_devices))]

    @property
    def other_vendors(self) -> str:
        return " and ".join(name for v, name in _OTHER_VENDORS.items() if v in self.gpu_vendors)

    @property
    def driver_hangs(self) -> bool:
        return self.driver_error == HANGS

    @property
    def driver_awaits_restart(self) -> bool:
        """An upgrade has put a new driver on the disk while the old one is still loaded."""
        return "mismatch" in (self.driver_error or "")


def counted(names: list[str]) -> str:
    """As in `2 x T4, L4`."""
    return ", ".join(f"{names.count(n)} x {n}".removeprefix("1 x ") for n in dict.fromkeys(names))


def script_text(name: str) -> str:
    return files("cloudtrain.recipes").joinpath("scripts", name).read_text("utf-8")


def script(name: str, *arguments: str) -> list[str]:
    """The command that runs one of our shell scripts, which need not be on the host."""
    return ["bash", "--norc", "-c", script_text(name), name, *arguments]


def probe(host: Host, folder: str, driver_seconds: int = 60) -> Facts:
    bare = "yes" if host.bare_environment else "no"
    result = host.run(script("probe.sh", folder, bare, str(driver_seconds)))
    found: dict[str, list[str]] = defaultdict(list)
    for record in result.output.decode(errors="surrogateescape").split("\0"):
        kind, _, value = record.partition(" ")
        found[kind].append(value)

    system, _, arch = "".join(found["system"]).partition(" ")
    if system != "Linux":
        raise CloudtrainError(f"{host.name} does not run Linux. Choose a machine that does.")
    if not found["writable"]:
        raise UnwritableError(
            f"Can't write to {found['root'][0]} on {host.name}. "
            "Set `machine.dir` to a folder that you may write to."
        )
    login = dict(line.split("=", 1) for line in found["login"])
    ranked = sorted((line.split(" ", 1) for line in found["python"]), key=lambda p: int(p[0]))
    displays = [[int(number, 16) for number in line.split()] for line in found["display"]]
    return Facts(
        host=host.name,
        root=found["root"][0],
        home=found["home"][0],
        arch=arch,
        login={name: value for name, value in login.items() if not _OF_THE_SESSION.fullmatch(name)},
        variables=dict(line.split("=", 1) for line in found["variable"]),
        pip_configs=found["pip-config"],
        uv_configs=found["uv-config"],
        certificates=found["certificates"],
        uvs=[_program(line) for line in found["uv"]],
        pythons=[_program(line) for _, line in ranked],
        cards=parse_cards(found["card"]),
        nvidia_devices=[device for vendor, device in displays if vendor == NVIDIA],
        gpu_vendors=[vendor for vendor, _ in displays],
        has_nvswitch=bool(found["nvswitch"]),
        nvidia_device_files=bool(found["nvidia-device-files"]),
        driver_error=next(
            ((text or HANGS).splitlines()[0] for text in found["driver-error"]), None
        ),
        distribution="".join(found["distribution"]),
        in_container=bool(found["container"]),
        privilege="".join(found["privilege"]) or "none",
    )


def parse_cards(lines: list[str]) -> list[Card]:
    """From nvidia-smi's name, driver_version, pci.device_id and, if it knows it, compute_cap."""
    return [_card(*line.split(", ")) for line in lines if line.count(", ") in (2, 3)]


def _card(name: str, driver: str, pci: str, capability: str = "") -> Card:
    # Any field may read [N/A]. The PCI id has the device in its upper half.
    device = int(pci, 16) >> 16 if pci.startswith("0x") else -1
    return Card(name, (*parse_version(driver), 0)[0], device, parse_version(capability))


def _program(line: str) -> Program:
    version, path = line.split(" ", 1)
    return Program(parse_version(version), path)
