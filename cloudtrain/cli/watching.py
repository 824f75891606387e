"""The commands that look at a run."""

from pathlib import Path
from typing import Annotated

import typer

from cloudtrain import reports
from cloudtrain.cli.app import Json, app, project, show


@app.command()
def status(
    all: Annotated[bool, typer.Option("--all", help="Every machine, of any project.")] = False,
    json: Json = False,
) -> None:
    """Show how the machine and the job are doing."""
    if all:
        from cloudtrain.project import Project

        machines = Project.status_all()
        show(machines, json, reports.machines(machines))
        return
    result = project(json).status()
    show(result, json, reports.status(result))


@app.command()
def checkpoints(json: Json = False) -> None:
    """List the checkpoints, where they are and if they are whole."""
    result = project(json).checkpoints()
    show(result, json, reports.checkpoints(result))


@app.command()
def logs(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the job ends.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, help="Only this many last lines.")] = None,
    offset: Annotated[int, typer.Option(min=0, help="Start at this byte.")] = 0,
    json: Json = False,
) -> None:
    """Show the log of the latest run."""
    text = bytearray()
    write = text.extend if json else None
    log = project().logs(follow=follow, tail=tail, offset=offset, write=write)
    show({"run": log.run, "offset": log.offset, "text": text.decode(errors="replace")}, json)


@app.command(context_settings={"allow_interspersed_args": False})
def ssh(command: Annotated[list[str] | None, typer.Argument(metavar="[-- CMD]")] = None) -> None:
    """Open a shell, or run a command, where the job runs."""
    raise typer.Exit(project().ssh(command or ()))


@app.command()
def report(
    out: Annotated[Path | None, typer.Option(help="Instead of report.html in outputs.")] = None,
    json: Json = False,
) -> None:
    """Write the training's curves and cost as one HTML file."""
    result = project(json).report(out)
    show(result, json, f"Wrote {result.file}")
