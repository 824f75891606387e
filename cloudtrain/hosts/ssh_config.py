"""From an address to a route, by way of the user's ssh config."""

import getpass
import glob
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import paramiko

from cloudtrain.errors import UsageError
from cloudtrain.hosts.address import parse_address

_DEEPEST = 8


@dataclass
class Route:
    host: str
    port: int
    user: str
    identity_files: list[Path] = field(default_factory=list)
    identities_only: bool = False
    jump: "Route | None" = None
    proxy_command: str | None = None
    key_alias: str | None = None
    known_hosts: list[Path] = field(default_factory=list)
    host_key: str | None = None  # known in advance; nothing else is accepted
    uses_given_password: bool = True  # the one in the environment, meant for one host only

    def __str__(self) -> str:
        return f"{self.user}@{self.host}" + ("" if self.port == 22 else f":{self.port}")


def find_route(address: str, identity_file: str | None) -> Route:
    file = Path.home() / ".ssh" / "config"
    try:
        route = _route(address, "\n".join(_lines(file, 0)), 0)
    except (paramiko.SSHException, ValueError) as error:
        raise UsageError(f"{file} can't be used for {address}: {error}. Correct it.") from error
    if identity_file:
        route.identity_files.insert(0, Path(identity_file))
    return route


def _route(text: str, config: str, depth: int) -> Route:
    if depth > _DEEPEST:
        raise ValueError("its jump hosts lead in a circle")
    address = parse_address(text)
    # Given first, the address's own options win, and %p and %r expand to them.
    own = "".join(f"{name} {value}\n" for name, value in address.options.items())
    found = paramiko.SSHConfig.from_text(f"Host *\n{own}Host *\n{config}").lookup(address.host)
    known_hosts = found.get("userknownhostsfile", "~/.ssh/known_hosts").split()
    route = Route(
        host=found["hostname"],
        port=int(found.get("port", 22)),
        user=found.get("user") or getpass.getuser(),
        identity_files=[Path(file).expanduser() for file in found.get("identityfile", [])],
        identities_only=found.get("identitiesonly", "").lower() == "yes",
        proxy_command=found.get("proxycommand"),
        key_alias=found.get("hostkeyalias"),
        known_hosts=[Path(file).expanduser() for file in known_hosts],
    )
    if (jumps := found.get("proxyjump", "none")).lower() != "none":
        *before, last = (jump.strip() for jump in jumps.split(","))
        hop = f"ssh -J {','.join(before)} {last}" if before else last
        route.jump = _route(hop, config, depth + 1)
        route.jump.uses_given_password = False
    return route


def _lines(file: Path, depth: int) -> Iterator[str]:
    """The config with its Include lines spelled out, which paramiko does not do."""
    if not file.is_file() or depth > _DEEPEST:
        return
    block = "Host *"
    for line in file.read_text("utf-8-sig", errors="replace").splitlines():
        keyword, *value = re.split(r"[\s=]+", line.strip(), maxsplit=1)
        if keyword.lower() != "include":
            block = line if keyword.lower() in ("host", "match") else block
            yield line
            continue
        for pattern in shlex.split("".join(value).replace("\\", "/"), comments=True):
            for name in sorted(glob.glob(str(Path.home() / ".ssh" / Path(pattern).expanduser()))):
                yield from _lines(Path(name), depth + 1)
                yield block
