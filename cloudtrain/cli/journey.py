"""The commands that take a project to a machine and back."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

from cloudtrain.cli.app import Detach, Extra, Id, Json, Yes, app, project, show
from cloudtrain.records.runs import STOP_SECONDS, Run

Time = Annotated[str | None, typer.Option(metavar="T", help="A new time limit, from now: 12h.")]
Budget = Annotated[str | None, typer.Option(metavar="N", help="A new budget, in total: 30.")]


def _exit_as(run: Run, json: bool) -> NoReturn:
    show(run, json)
    raise typer.Exit(run.exit_code or int(run.state in ("failed", "interrupted")))


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="By default, this one.")] = Path(),
    template: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="keras (default), pytorch or object-detection."),
    ] = None,
    json: Json = False,
) -> None:
    """Start a project, or add a config to existing code."""
    from cloudtrain.project import Project

    show({"project": str(Project.init(folder, template).root)}, json)


@app.command()
def up(
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the plan.")] = False,
    time: Time = None,
    budget: Budget = None,
    json: Json = False,
) -> None:
    """Get the machine and install its software."""
    result = project(json).up(yes=yes, dry_run=dry_run, time=time, budget=budget)
    show(result, json, (result.plan and "\n  ".join(["The plan:", *result.plan])) or None)


@app.command()
def train(
    args: Extra = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Carry on from the newest complete checkpoint.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Set the old outputs aside and start over.")
    ] = False,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Upload what changed, start the job and follow its log."""
    _exit_as(project(json).train(resume=resume, fresh=fresh, detach=detach, args=args or ()), json)


@app.command()
def fetch(
    all: Annotated[bool, typer.Option("--all", help="Every checkpoint, and all else.")] = False,
    id: Id = None,
    json: Json = False,
) -> None:
    """Bring home results and the newest complete checkpoint."""
    show(project(json, id).fetch(all=all), json)


@app.command()
def down(
    yes: Yes = False,
    newest: Annotated[bool, typer.Option("--newest", help="Give up older checkpoints.")] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Fetch nothing.")] = False,
    id: Id = None,
    json: Json = False,
) -> None:
    """Stop the job, fetch everything, give the machine back."""
    show(project(json, id).down(yes=yes, newest=newest, discard=discard), json)


@app.command()
def run(
    args: Extra = None,
    yes: Yes = False,
    detach: Detach = False,
    time: Time = None,
    budget: Budget = None,
    json: Json = False,
) -> None:
    """All in one: up, train --resume, down."""
    _exit_as(
        project(json).run(yes=yes, detach=detach, time=time, budget=budget, args=args or ()), json
    )


@app.command()
def stop(
    grace: Annotated[
        int, typer.Option(metavar="SECONDS", help="To save in, before SIGKILL.")
    ] = STOP_SECONDS,
    json: Json = False,
) -> None:
    """Let the job save and end; the machine stays."""
    show(project(json).stop(grace=grace), json)
