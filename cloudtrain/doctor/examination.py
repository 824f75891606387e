"""Which checks there are, and their order."""

from pathlib import Path

from cloudtrain.client.workspace import find_root
from cloudtrain.console import Console
from cloudtrain.doctor.findings import Diagnosis, Findings
from cloudtrain.errors import UsageError


def examine(path: Path, console: Console) -> Diagnosis:
    """Of the project at or above `path`; with none, of this computer and its active Python."""
    from cloudtrain.doctor import computer, laptop

    here, machine = Findings("laptop", console), Findings("machine", console)
    project, account = Findings("project", console), Findings("account", console)
    root = None
    with project.checking("config"):
        root = _root(path)
    laptop.check(here, root or path)
    if root:
        _in_project(root, here, project, account, machine)
    else:
        computer.check(machine)
    checks = [check for area in (here, project, account, machine) for check in area.checks]
    return Diagnosis(all(c.state != "failed" for c in checks), checks, str(root) if root else None)


def _root(path: Path) -> Path | None:
    try:
        return find_root(path)
    except UsageError:
        # A config under the wrong name is a mistake, and having none is not.
        if (path / "cloudtrain.yml").exists() or not path.exists():
            raise
        return None


def _in_project(
    root: Path, here: Findings, project: Findings, account: Findings, machine: Findings
) -> None:
    from cloudtrain.doctor import folder, laptop, visit
    from cloudtrain.state import State

    config, state = folder.read_config(project, root), None
    with project.checking("record"):
        state = State(root)
    record = state.record.machine if state else None
    size = folder.check(project, root, config) if config else 0
    if config and config.machine.provider == "aws":
        from cloudtrain.doctor import aws

        laptop.check_for_aws(here, config)
        aws.check(account, config, size, record.cloud.get("name") if record else None)
    if not (state and (config or record)):
        machine.add("login", "skipped", "which machine is meant is unknown until that is corrected")
    elif "credentials" in account.failures and record and record.provider == "aws":
        machine.add("login", "skipped", "it can't be found without credentials")
    else:
        visit.check(machine, state, config, size)
