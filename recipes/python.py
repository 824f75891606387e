"""A Python of a suitable version: one that the host has, or else conda-forge's."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cloudtrain.recipes import conda_forge
from cloudtrain.recipes.probe import Program, Version, script
from cloudtrain.recipes.site import Site, Step

_PREFERRED = (3, 12)
_PLATFORMS = {"x86_64": "linux-64"}


class Versions(NamedTuple):
    oldest: Version
    newest: Version

    def allow(self, version: Version) -> bool:
        return self.oldest <= version[:2] <= self.newest


def choose(site: Site, versions: Versions) -> Program:
    """The one to use, which `plan` installs if it is not there yet."""
    version = max(versions.oldest, min(_PREFERRED, versions.newest))
    fetched = Program(version, f"{site.tools}/python-{_dotted(version)}/bin/python")
    return next((found for found in site.facts.pythons if versions.allow(found.version)), fetched)


def plan(site: Site, versions: Versions) -> Iterator[Step]:
    if (python := choose(site, versions)) not in site.facts.pythons:
        yield Step(f"Installing Python {_dotted(python.version)}", lambda: _install(site, python))


def _install(site: Site, python: Program) -> None:
    micromamba = f"{site.tools}/micromamba"
    if site.run([micromamba, "--version"]).exit_code:
        arch = site.facts.arch
        with tempfile.TemporaryDirectory() as folder:
            conda_forge.fetch(
                ["micromamba 2.*"], Path(folder), _PLATFORMS.get(arch, f"linux-{arch}")
            )
            program = Path(folder, "bin", "micromamba").read_bytes()
        site.must(
            script("receive.sh", micromamba),
            f"Can't install a Python on {site.host.name}. Install {_dotted(python.version)} there.",
            stdin=program,
        )
    certificates = site.variables.get("SSL_CERT_FILE")
    site.must(
        script(
            "install_python.sh",
            site.tools,
            _dotted(python.version),
            *(["--ssl-verify", certificates] if certificates else []),
        ),
        f"{site.host.name} can't get Python {_dotted(python.version)} from conda-forge. "
        "Name a mirror in its ~/.condarc, or install that Python there.",
    )
    site.facts.pythons.append(python)


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
