"""Why a stack can't be had, and what can be had instead."""

from typing import TYPE_CHECKING

from cloudtrain.recipes.compatibility import TABLE, Framework, Release, Version, span
from cloudtrain.records.needs import Demand

if TYPE_CHECKING:
    from cloudtrain.recipes.stacks import Spec, Target


class StackError(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key  # the config's, where the cause lies


def obstacle(release: Release, target: "Target | None") -> str | None:
    if target and not release.architectures:
        return "has no build for a GPU on PyPI"
    if target and not release.runs_on(target.architecture):
        return f"can't use this GPU ({target.architecture.name})"
    if target and target.driver < release.oldest_driver:
        return f"needs driver {release.oldest_driver} or newer, and this is {target.driver}"
    return None


def refusal(
    spec: "Spec",
    framework: Framework,
    releases: dict[str, Release],
    target: "Target | None",
    demand: Demand | None,
) -> StackError:
    choices = alternatives(spec, framework, target, demand)
    if demand and not releases:
        if spec.version:
            clash = f"{quoted(demand)} does not go with `stack: {spec}`."
            return StackError("requirements", f"{clash} Keep the version in only one of the two.")
        return StackError(
            "requirements",
            f"we know no {framework.title} for this stack that goes with {quoted(demand)}. "
            f"{choices} With `stack: none`, the requirements are installed as they stand.",
        )
    version, release = [*releases.items()][0 if demand else -1]
    why = f"{framework.title} {version} {obstacle(release, target)}. {choices}"
    if demand:
        return StackError("requirements", f"they ask for {quoted(demand)}, but {why}")
    return StackError("stack", why)


def quoted(demand: Demand) -> str:
    return " and ".join(f"`{line}`" for line in demand.lines)


def alternatives(
    spec: "Spec", framework: Framework, target: "Target | None", demand: Demand | None = None
) -> str:
    """What does run on the target, in the words of the file that is to be changed."""
    releases = [each for each in framework.releases if not obstacle(each, target)]
    names = [
        f"`{framework.packages[0] if demand and name == spec.name else name}=={version}`"
        for name, row in TABLE.stacks.items()
        for version in row.versions
        if row.lock == spec.row.lock and framework.release(version) in releases
    ]
    spans = ", ".join(map(span, _joined([each.series for each in reversed(releases)])))
    others = f"{framework.title} {spans} can be pinned." if spans and spec.row.any_version else ""
    if names or others:
        use = f"Use {' or '.join(names)}. " if names else ""
        return (use + others).strip()
    return f"No version can. {_elsewhere(framework, target)}"


def _elsewhere(framework: Framework, target: "Target | None") -> str:
    kinds = [a.name for a in TABLE.architectures if any(r.runs_on(a) for r in framework.releases)]
    driver = min(each.oldest_driver for each in framework.releases if each.architectures)
    fitting = [
        f"`{name}`"
        for name, other in TABLE.frameworks.items()
        if any(not obstacle(each, target) for each in other.releases)
    ]
    return (
        f"PyPI's {framework.title} runs on {kinds[0]} to {kinds[-1]}, from driver {driver}. "
        "Choose such a machine, put another index's build in `requirements`, or set "
        "`machine.gpu: none`." + (f" This GPU can run {' or '.join(fitting)}." if fitting else "")
    )


def _joined(runs: list[tuple[Version, Version]]) -> list[tuple[Version, Version]]:
    """Those that follow each other, as one."""
    joined: list[tuple[Version, Version]] = []
    for first, last in runs:
        follows = joined and joined[-1][1] == (first[0], first[1] - 1)
        joined.append((joined.pop()[0] if follows else first, last))
    return joined
