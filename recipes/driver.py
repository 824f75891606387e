"""The NVIDIA driver, for a machine that has a GPU and no working one."""

import contextlib
from collections.abc import Iterator

from cloudtrain.basics.waiting import attempts
from cloudtrain.errors import CloudtrainError, UnreachableError
from cloudtrain.hosts.base import Host, Result
from cloudtrain.recipes.compatibility import Architecture
from cloudtrain.recipes.gpu import OR_CPU
from cloudtrain.recipes.probe import Facts, script
from cloudtrain.recipes.site import INSTALL_SECONDS, Site, Step

_BOOT_ID = ["cat", "/proc/sys/kernel/random/boot_id"]
_REBOOT_SECONDS = 900


def plan(site: Site, architecture: Architecture, *, may_install: bool) -> Iterator[Step]:
    facts = site.facts
    if obstacle := _obstacle(facts, may_install):
        said = f" ({facts.driver_error})" if facts.driver_error else ""
        raise CloudtrainError(
            f"{facts.host} has an NVIDIA GPU, but no working driver{said}. {obstacle} "
            f"driver {architecture.driver}, {OR_CPU}"
        )
    if not facts.driver_awaits_restart:
        what = f"Installing NVIDIA driver {architecture.driver}"
        yield Step(what, lambda: _install(site, architecture), shows_output=True)
    yield Step("Loading the driver, with a reboot if need be", lambda: _load(site))


def packages(facts: Facts, architecture: Architecture) -> list[str]:
    """The one that carries the driver's version comes first."""
    branch = architecture.driver
    if facts.distribution == "ubuntu":
        modules = "-open" if architecture.open_modules else ""
        names = [f"nvidia-headless-{branch}-server{modules}", f"nvidia-utils-{branch}-server"]
        return [*names, *([f"nvidia-fabricmanager-{branch}"] if facts.has_nvswitch else [])]
    if branch == 470:
        return ["nvidia-tesla-470-kernel-dkms", "nvidia-tesla-470-smi", "libnvidia-tesla-470-cuda1"]
    modules = "-open" if architecture.open_modules else ""
    return [f"nvidia{modules}-kernel-dkms", "nvidia-smi", "libcuda1"]


def _obstacle(facts: Facts, may_install: bool) -> str | None:
    if not may_install:
        return "cloudtrain installs none on your own computer: install"
    if facts.in_container:
        return "This is a container, whose driver belongs to its host: ask the provider for"
    if facts.distribution not in ("ubuntu", "debian"):
        return "cloudtrain installs one only on Ubuntu and Debian: install"
    if facts.privilege == "none":
        return "This login has no sudo: ask the administrator for"
    return None


def _install(site: Site, architecture: Architecture) -> None:
    facts = site.facts
    # Debian has one current branch; a Kepler card needs exactly 470.
    exact = facts.distribution == "ubuntu" or architecture.driver == 470
    span = [architecture.driver] * 2 if exact else [architecture.oldest_driver, architecture.driver]
    names = packages(facts, architecture)
    if _as_root(
        site, script("install_driver.sh", facts.distribution, *map(str, span), *names)
    ).exit_code:
        raise CloudtrainError(
            f"Can't install the NVIDIA driver on {facts.host}; the lines above say why. Run "
            f"`cloudtrain up` again, install driver {architecture.driver} yourself, {OR_CPU}"
        )


def _load(site: Site) -> None:
    if not _as_root(site, script("load_driver.sh")).exit_code:
        return
    before = site.run(_BOOT_ID).output
    with contextlib.suppress(UnreachableError):
        if (result := _as_root(site, ["shutdown", "-r", "now"])).exit_code not in (0, 255):
            raise CloudtrainError(
                f"{site.host.name} needs a reboot, but refuses it ({result.text.strip()}). "
                "Restart it yourself, then run `cloudtrain up` again."
            )
    late = (
        f"{site.host.name} is not back from its reboot. Check it, then run `cloudtrain up` again."
    )
    for _ in attempts(_REBOOT_SECONDS, late):
        # Early in a boot, sshd answers but refuses every login.
        with contextlib.suppress(CloudtrainError), contextlib.closing(site.host.another()) as host:
            if host.run(_BOOT_ID).output != before:
                return


def _as_root(site: Site, command: list[str]) -> Result:
    host, typed = site.host, b""
    if site.facts.privilege == "sudo":
        command = ["sudo", "-n", *command]
    elif site.facts.privilege == "password":
        command, typed = ["sudo", "-k", "-S", "-p", "", *command], _password(site, host)
    return host.run(command, stdin=typed, timeout=INSTALL_SECONDS, on_output=site.console.log)


def _password(site: Site, host: Host) -> bytes:
    host.password = host.password or site.console.ask_secret(f"sudo password on {host.name}")
    if not host.password:
        raise CloudtrainError(
            f"sudo on {host.name} needs a password. Put it in CLOUDTRAIN_SSH_PASSWORD."
        )
    return f"{host.password}\n".encode()
