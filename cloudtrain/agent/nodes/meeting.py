"""Finding the addresses at which the nodes reach each other, and ports that are free."""

import contextlib
import ipaddress
import os
import random
import socket
import threading
from dataclasses import dataclass

import psutil

_KNOCK_SECONDS = 4
_OPEN_SECONDS = 120
# Below those that the kernel hands out, so that one stays free until the job takes it.
_PORTS = range(20000, 30000)


@dataclass
class Address:
    ip: str
    interface: str


@dataclass
class Door:
    """Where the first node answers for a moment, to whoever knocks, with the address it sees."""

    addresses: list[Address]
    port: int
    word: str


@dataclass
class Way:
    theirs: Address
    ours: Address


def open_door() -> Door:
    server, word = socket.create_server(("", free_ports(1)[0])), os.urandom(8).hex()

    def answer() -> None:
        server.settimeout(_OPEN_SECONDS)
        with server, contextlib.suppress(TimeoutError):
            while True:
                visitor, (ip, _) = server.accept()
                with visitor, contextlib.suppress(OSError):
                    visitor.sendall(f"{word} {ip}".encode())

    threading.Thread(target=answer, daemon=True).start()
    return Door(_own_addresses(), server.getsockname()[1], word)


def knock(door: Door) -> Way | None:
    """Through address translation there is no way: the frameworks name their own addresses."""
    for theirs in door.addresses:
        with (
            contextlib.suppress(OSError),
            socket.create_connection((theirs.ip, door.port), _KNOCK_SECONDS) as line,
        ):
            ip = line.getsockname()[0]
            if line.recv(100) == f"{door.word} {ip}".encode() and (ours := _address(ip)):
                return Way(theirs, ours)
    return None


def free_ports(number: int) -> list[int]:
    found: list[int] = []
    for port in random.sample(_PORTS, len(_PORTS)):
        with contextlib.suppress(OSError), socket.socket() as trial:
            trial.bind(("", port))
            found.append(port)
        if len(found) == number:
            break
    return found


def _own_addresses() -> list[Address]:
    """The one that SSH came in at is the likeliest."""
    others = [str(each.ip) for _, each in _interfaces() if not each.is_loopback]
    ips = dict.fromkeys([*os.environ.get("SSH_CONNECTION", "").split()[2:3], *others])
    return [address for ip in ips if (address := _address(ip))]


def _address(ip: str) -> Address | None:
    wanted = ipaddress.ip_address(ip)
    for name, each in _interfaces():
        if wanted == each.ip or (each.is_loopback and wanted in each.network):
            return Address(ip, name)
    return None


def _interfaces() -> list[tuple[str, ipaddress.IPv4Interface]]:
    return [
        (name, ipaddress.IPv4Interface(f"{each.address}/{each.netmask or 32}"))
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET
    ]
