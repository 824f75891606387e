"""Which versions of a stack's framework the project's requirements allow. It runs on the client."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cloudtrain.recipes.compatibility import Framework, dotted, parse_version
from cloudtrain.recipes.requirements import Listing, package_of
from cloudtrain.recipes.stacks import Spec, is_within
from cloudtrain.records.needs import Demand

# The frameworks' own indexes, and their mirrors, have a folder for each kind of build.
_BUILDS_INDEX = re.compile(r"/(cu\d{3}|cpu|rocm[\d.]*)(/|$)")
_LINUX = {
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
}


def demand(spec: Spec, listing: Listing, python: str | None) -> Demand | None:
    """None if the requirements leave the choice to the stack."""
    if not (framework := spec.framework):
        return None
    names = [*framework.packages, *(framework.companions if spec.row.any_version else ())]
    machine = _machine(python)
    found = list(_for_the_machine(listing.of(*names), machine))
    builds = [str(each) for each in found if _names_a_build(each, framework)]
    if found and framework.own_index:
        builds += _indexes_of_builds(listing, machine)
    pinned = [each for each in found if each.specifier]
    if not (pinned or builds):
        return None

    limits: dict[str, SpecifierSet] = {}
    for each in pinned:
        name = package_of(each.name)
        name = framework.packages[0] if name in framework.packages else name
        limits[name] = limits.get(name, SpecifierSet()) & each.specifier
    versions = _Allowed(framework, limits).versions(spec)
    if builds and spec.row.any_version:
        cpu_only = all(re.search(r"[+/]cpu\b", each) for each in builds)
        # An index's address may hold a password.
        shown = [re.sub(r"//[^/]*@", "//", each) for each in builds]
        return Demand(shown, versions, [], own_build=True, cpu_only=cpu_only)
    lines = [f"{each.name}{each.specifier}" for each in pinned]
    return Demand(lines, versions, [f"{name}{limit}" for name, limit in limits.items()])


def _machine(python: str | None) -> dict[str, str]:
    """What environment markers are judged by."""
    version = python if python and python[0].isdigit() else "3.12"
    short = dotted(parse_version(version)[:2])
    return _LINUX | {"python_version": short, "python_full_version": version}


def _indexes_of_builds(listing: Listing, machine: dict[str, str]) -> Iterator[str]:
    for url, marker in listing.indexes:
        with contextlib.suppress(ValueError):
            if _BUILDS_INDEX.search(url) and (not marker or Marker(marker).evaluate(machine)):
                yield url


def _for_the_machine(lines: list[str], machine: dict[str, str]) -> Iterator[Requirement]:
    for line in lines:
        with contextlib.suppress(ValueError):
            requirement = Requirement(line)
            if not requirement.marker or requirement.marker.evaluate(machine):
                yield requirement


def _names_a_build(requirement: Requirement, framework: Framework) -> bool:
    extra = framework.own_extra and re.search(framework.own_extra, " ".join(requirement.extras))
    return bool(extra or requirement.url or "+" in str(requirement.specifier))


@dataclass
class _Allowed:
    framework: Framework
    limits: dict[str, SpecifierSet]  # by package

    def versions(self, spec: Spec) -> list[str]:
        locked = [each for each in spec.row.versions if self._exactly(each)]
        if spec.version:
            allows = self._exactly if spec.version.count(".") == 2 else self._some_of
            return [spec.version] if allows(spec.version) else []
        if not spec.row.any_version:
            return locked
        newest_first = [
            next((each for each in locked if is_within(each, series)), self._narrowed(series))
            for release in self.framework.releases
            for series in release.each_series
            if self._some_of(series)
        ]
        # Requirements that allow the default get what any project gets, as far as that goes.
        usual = locked if spec.row.versions[0] in locked else []
        return list(dict.fromkeys([*usual, *newest_first]))

    def _first(self, package: str, series: str) -> tuple[int, ...]:
        """The package's first version that goes with this series of the framework."""
        if own := self.framework.companions.get(package, {}).get(series):
            return parse_version(own)
        release = self.framework.release(series)
        return max((*parse_version(series), 0), release.series[0] if release else ())

    def _exactly(self, version: str) -> bool:
        *series, patch = parse_version(version)
        return all(
            limit.contains(dotted((*self._first(package, dotted(tuple(series)))[:2], patch)))
            for package, limit in self.limits.items()
        )

    def _some_of(self, series: str) -> bool:
        """Which patch releases exist is unknown here, so the first and the named ones are tried."""
        for package, limit in self.limits.items():
            first = self._first(package, series)
            named = [parse_version(each.version) for each in limit]
            tried = [first, *(each for each in named if each[:2] == first[:2] and each > first)]
            if not any(limit.contains(dotted(each)) for each in tried):
                return False
        return True

    def _narrowed(self, series: str) -> str:
        """The one version of the series that is asked for, or else the series."""
        limit = self.limits.get(self.framework.packages[0], SpecifierSet())
        named = (each.version for each in limit if each.operator == "==")
        return next((each for each in named if re.fullmatch(r"\d+\.\d+\.\d+", each)), series)
