"""The commands that look at a run."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from cloudtrain.cli.app import Id, Json, app, project, show
from cloudtrain.errors import UsageError
from cloudtrain.wording import summaries


@app.command()
def status(
    all: Annotated[bool, typer.Option("--all", help="Every machine, of any project.")] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Until the job ends.")] = False,
    id: Id = None,
    json: Json = False,
) -> None:
    """Show how the machine and the job are doing."""
    if all and (watch or id):
        raise UsageError(
            f"--all and --{'watch' if watch else 'id'} exclude each other. Choose one."
        )
    if watch:
        _watch(json, id)
        return
    if all:
        from cloudtrain.project import Project

        machines = Project.status_all()
        show(machines, json, summaries.machines(machines))
        return
    result = project(json, id).status()
    show(result, json, summaries.status(result))


@app.command()
def checkpoints(json: Json = False) -> None:
    """List the checkpoints, where they are and if they are whole."""
    result = project(json).checkpoints()
    show(result, json, summaries.checkpoints(result))


@app.command()
def logs(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the job ends.")] = False,
    tail: Annotated[
        int | None, typer.Option(metavar="LINES", help="Only this many last lines.")
    ] = None,
    offset: Annotated[int, typer.Option(metavar="BYTES", help="Start at this byte.")] = 0,
    json: Json = False,
) -> None:
    """Show the log of the latest run."""
    text = bytearray()
    write = text.extend if json else None
    log = project().logs(follow=follow, tail=tail, offset=offset, write=write)
    show({"run": log.run, "offset": log.offset, "text": text.decode(errors="replace")}, json)


@app.command(context_settings={"allow_interspersed_args": False})
def ssh(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- CMD", help="By default, a shell.")
    ] = None,
    forward: Annotated[
        list[str] | None, typer.Option("-L", metavar="PORT[:HOST:PORT]", help="Forward a port.")
    ] = None,
    config: Annotated[bool, typer.Option("--config", help="Print an ssh config block.")] = False,
    node: Annotated[int, typer.Option(metavar="N", help="Which of several nodes, from 0.")] = 0,
) -> None:
    """Open a shell, or run a command, where the job runs."""
    if config and (command or forward):
        raise UsageError("--config only prints a block. Leave out the rest.")
    if config:
        print(project().ssh_config(node), end="")
    else:
        raise typer.Exit(project().ssh(command or (), forward or (), node))


@app.command()
def tensorboard(
    port: Annotated[int | None, typer.Option(metavar="N", help="Instead of 6006.")] = None,
    json: Json = False,
) -> None:
    """Show the job's events in TensorBoard, until Ctrl-C."""
    # So that being killed ends TensorBoard too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with (ours := project(json)).tensorboard(port=port) as board:
        show({"url": board.url, "events": board.events}, json, board.url)
        sys.stdout.flush()
        ours.console.say(f"It shows the events of {board.events}. Ctrl-C ends it.")
        board.wait()


@app.command()
def report(
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Instead of outputs/_cloudtrain/report.html."),
    ] = None,
    json: Json = False,
) -> None:
    """Write the training's curves and cost as one HTML file."""
    result = project(json).report(out)
    show(result, json, f"Wrote {result.file}")


def _watch(json: bool, id: str | None) -> None:
    updates = project(json, id).watch()
    if json or not sys.stdout.isatty():
        from cloudtrain.basics.encoding import to_json

        for each in updates:
            print(to_json(each, indent=None) if json else f"{summaries.status(each)}\n", flush=True)
        return
    from rich.live import Live
    from rich.text import Text

    first = next(updates)  # before the display, since it may ask for a password
    with Live(Text(summaries.status(first)), auto_refresh=False, redirect_stdout=False) as live:
        for each in updates:
            live.update(Text(summaries.status(each)), refresh=True)
