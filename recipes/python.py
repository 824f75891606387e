"""A Python of a suitable version: one that the host has, or else conda-forge's."""

from collections.abc import Iterator

from cloudtrain.recipes import conda_forge
from cloudtrain.recipes.compatibility import Version, dotted
from cloudtrain.recipes.probe import Program
from cloudtrain.recipes.site import Site, Step

_PREFERRED = (3, 12)


def choose(site: Site, versions: tuple[Version, Version]) -> Program:
    """The one to use, which `plan` installs if it is not there yet."""
    oldest, newest = versions
    version = max(oldest, min(_PREFERRED, newest))
    fetched = Program(version, f"{site.tools}/python-{dotted(version)}/bin/python")
    return next((each for each in site.facts.pythons if oldest <= each.version <= newest), fetched)


def plan(site: Site, versions: tuple[Version, Version]) -> Iterator[Step]:
    def install() -> None:
        prefix = python.path.removesuffix("/bin/python")
        conda_forge.install(site, prefix, [f"python={dotted(python.version)}"])
        site.facts.pythons.append(python)

    if (python := choose(site, versions)) not in site.facts.pythons:
        yield Step(f"Installing Python {dotted(python.version)}", install)
