"""Whether a framework's build suits this GPU and this driver."""

from collections.abc import Iterator

from cloudtrain.doctor.advice import Problem
from cloudtrain.recipes.compatibility import (
    Architecture,
    Framework,
    Release,
    Version,
    dotted,
    parse_version,
    span,
)
from cloudtrain.recipes.probe import Facts
from cloudtrain.recipes.survey import About

# For builds that the table lacks: each CUDA's oldest driver, from the table's own source.
_OLDEST_DRIVER = {9: 384, 10: 410, 11: 450, 12: 525, 13: 580}


def built_with(about: About) -> tuple[Version, Version]:
    """Its CUDA and cuDNN; empty where unknown."""
    release = _release(about)
    cuda, cudnn = about.cuda.removeprefix("64_"), about.cudnn.removeprefix("64_")
    # Windows writes 11.2 as 64_112.
    cuda = f"{cuda[:2]}.{cuda[2:]}" if cuda.isdecimal() else cuda
    if release:
        cuda, cudnn = cuda or release.cuda, cudnn or release.cudnn
    return parse_version(cuda)[:2], parse_version(cudnn)[:1]


def obstacles(about: About, facts: Facts) -> Iterator[Problem]:
    framework, release, (cuda, _) = about.framework, _release(about), built_with(about)
    kinds, driver = facts.architectures, facts.cards[0].driver if facts.cards else 0
    name = f"{framework.title} {about.version}"
    if release and kinds and not any(map(release.runs_on, kinds)):
        fix = _another_version(framework, kinds[0], driver)
        fix = fix or "No version on PyPI is. Rent a GPU: `cloudtrain init`."
        yield Problem(f"{name} is not built for this GPU ({kinds[0].name})", fix)
        return
    oldest = release.oldest_driver if release else _OLDEST_DRIVER.get(cuda[0] if cuda else 0, 0)
    if 0 < driver < oldest:
        fix = f"Install NVIDIA driver {max([oldest, *(k.driver for k in kinds)])} and restart."
        if kinds and (older := _another_version(framework, kinds[0], driver)):
            fix += f" Or keep the driver. {older}"
        yield Problem(f"driver {driver} is too old: {name} needs {oldest} or newer", fix)


def _release(about: About) -> Release | None:
    """The table's row, unless this is a build for another CUDA than PyPI's."""
    release, cuda = about.framework.release(about.version or "0.0"), parse_version(about.cuda)[:2]
    if release and about.module != "tensorflow":
        return release if parse_version(release.cuda)[: len(cuda)] == cuda else None
    return release


def _another_version(framework: Framework, architecture: Architecture, driver: int) -> str | None:
    for release in framework.releases:
        if release.runs_on(architecture) and not 0 < driver < release.oldest_driver:
            series = dotted(release.series[1])
            return f"Install {framework.title} {series}, on Python {span(release.pythons)}."
    return None
