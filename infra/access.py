"""What a client needs to be let in: a key pair, and its own public address."""

import ipaddress
import os
import urllib.request
from http.client import HTTPException
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cloudtrain.basics.files import write_atomically
from cloudtrain.errors import UnreachableError


def public_key(private_file: Path) -> str:
    """Of the machine's own key pair, which is made at the first call."""
    if not private_file.exists():
        made = Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
        write_atomically(private_file, made)
    key = serialization.load_ssh_private_key(private_file.read_bytes(), None).public_key()
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return key.public_bytes(*form).decode()


def own_address(*, in_china: bool) -> str:
    default = "https://checkip.amazonaws.com" + (".cn" if in_china else "")
    url = os.environ.get("CLOUDTRAIN_CHECKIP_URL", default)
    # SSH does not go through a web proxy, so the proxy's address would be the wrong one.
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=10) as answer:
            return f"{ipaddress.IPv4Address(answer.read(64).decode().strip())}/32"
    except (OSError, ValueError, HTTPException) as error:
        raise UnreachableError(
            f"Can't learn this computer's public address from {url} ({error}). "
            "Check your network, or give the address in `machine.ssh_cidr`."
        ) from error
