"""A route as lines of an ssh config, for other programs to log in with."""

from pathlib import Path

from cloudtrain.basics.files import write_atomically
from cloudtrain.hosts.ssh_config import Route


def block(alias: str, route: Route, known_hosts: Path, folder: Path) -> str:
    """A key that is known in advance goes into a file in `folder`."""
    files = [known_hosts, *route.known_hosts]
    if route.host_key:
        files = [folder / "known_hosts"]
        write_atomically(files[0], f"{alias} {route.host_key}\n".encode())
    jump = f"{alias}-jump"
    options = [
        ("HostName", route.host),
        ("Port", str(route.port)),
        ("User", route.user),
        *(("IdentityFile", _quoted(file)) for file in route.identity_files),
        ("IdentitiesOnly", route.identities_only and "yes"),
        ("HostKeyAlias", alias if route.host_key else route.key_alias),
        ("UserKnownHostsFile", " ".join(map(_quoted, files))),
        ("ProxyJump", route.jump and jump),
        ("ProxyCommand", not route.jump and (route.proxy_command or "").replace("%", "%%")),
        ("ServerAliveInterval", "30"),
    ]
    text = f"Host {alias}\n" + "".join(f"  {name} {value}\n" for name, value in options if value)
    return f"{text}\n{block(jump, route.jump, known_hosts, folder)}" if route.jump else text


def _quoted(path: Path) -> str:
    return '"' + path.as_posix().replace("%", "%%").replace('"', '\\"') + '"'
