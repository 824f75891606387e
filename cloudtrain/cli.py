"""The command line: a thin layer over Project."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from cloudtrain import __version__, reports
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError
from cloudtrain.runs import STOP_SECONDS, Run

if TYPE_CHECKING:
    from cloudtrain.project import Project

app = typer.Typer(
    help="Take training code to a GPU machine, and bring the results home.",
    epilog="Start with: cloudtrain init demo && cd demo && cloudtrain run",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, alone on stdout.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Agree without being asked.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Return once the job has started.")]
Id = Annotated[str | None, typer.Option("--id", help="A machine that `status --all` lists.")]
Extra = Annotated[
    list[str] | None, typer.Argument(metavar="[-- ARGS]", help="Added to the `run` command.")
]


def _project(json: bool = False, id: str | None = None) -> "Project":
    from cloudtrain.project import Project

    console = Console(log_to=sys.stderr if json else None)
    return Project(".", console) if id is None else Project.by_id(id, ".", console)


def _show(result: object, json: bool, words: str | None = None) -> None:
    if json:
        from cloudtrain.encoding import to_json

        print(to_json(result))
    elif words:
        print(words)


def _exit_as(run: Run, json: bool) -> NoReturn:
    _show(run, json)
    raise typer.Exit(run.exit_code or int(run.state in ("failed", "interrupted")))


def _version(asked: bool) -> None:
    if asked:
        print(f"cloudtrain {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    template: Annotated[str, typer.Option(help="keras or object-detection.")] = "keras",
    json: Json = False,
) -> None:
    """Start a project, or add a config to existing code."""
    from cloudtrain.project import Project

    _show({"path": str(Project.init(folder, template).root)}, json)


@app.command()
def up(
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the plan.")] = False,
    time: Annotated[str | None, typer.Option(help="A new time limit, from now: 12h.")] = None,
    budget: Annotated[str | None, typer.Option(help="A new budget, in total: 30.")] = None,
    json: Json = False,
) -> None:
    """Get the machine and install its software."""
    result = _project(json).up(yes=yes, dry_run=dry_run, time=time, budget=budget)
    _show(result, json, (result.plan and "\n  ".join(["The plan:", *result.plan])) or None)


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
    _exit_as(_project(json).train(resume=resume, fresh=fresh, detach=detach, args=args or ()), json)


@app.command()
def fetch(
    all: Annotated[bool, typer.Option("--all", help="Every checkpoint, and all else.")] = False,
    id: Id = None,
    json: Json = False,
) -> None:
    """Bring home results and the newest complete checkpoint."""
    _show(_project(json, id).fetch(all=all), json)


@app.command()
def down(
    yes: Yes = False,
    newest: Annotated[bool, typer.Option("--newest", help="Give up older checkpoints.")] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Fetch nothing.")] = False,
    id: Id = None,
    json: Json = False,
) -> None:
    """Stop the job, fetch everything, give the machine back."""
    _show(_project(json, id).down(yes=yes, newest=newest, discard=discard), json)


@app.command()
def run(args: Extra = None, yes: Yes = False, detach: Detach = False, json: Json = False) -> None:
    """All in one: up, train --resume, down."""
    _exit_as(_project(json).run(yes=yes, detach=detach, args=args or ()), json)


@app.command()
def status(
    all: Annotated[bool, typer.Option("--all", help="Every machine, of any project.")] = False,
    json: Json = False,
) -> None:
    """Show how the machine and the job are doing."""
    if all:
        from cloudtrain.project import Project

        machines = Project.status_all()
        _show(machines, json, reports.machines(machines))
        return
    result = _project(json).status()
    _show(result, json, reports.status(result))


@app.command()
def checkpoints(json: Json = False) -> None:
    """List the checkpoints, where they are and if they are whole."""
    result = _project(json).checkpoints()
    _show(result, json, reports.checkpoints(result))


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
    log = _project().logs(follow=follow, tail=tail, offset=offset, write=write)
    _show({"run": log.run, "offset": log.offset, "text": text.decode(errors="replace")}, json)


@app.command()
def stop(
    grace: Annotated[
        int, typer.Option(min=0, max=3600, help="Seconds to save in, before SIGKILL.")
    ] = STOP_SECONDS,
    json: Json = False,
) -> None:
    """Let the job save and end. The machine stays."""
    _show(_project(json).stop(grace=grace), json)


@app.command(context_settings={"allow_interspersed_args": False})
def ssh(command: Annotated[list[str] | None, typer.Argument(metavar="[-- CMD]")] = None) -> None:
    """Open a shell, or run a command, where the job runs."""
    raise typer.Exit(_project().ssh(command or ()))


@app.command()
def dataset(
    source: Annotated[Path, typer.Argument(help="A folder of labelled photos, or a COCO file.")],
    out: Annotated[Path, typer.Option(help="Where the records go.")] = Path("data"),
    format: Annotated[str | None, typer.Option(help="voc, coco or yolo; else detected.")] = None,
    validation: Annotated[float, typer.Option(help="The share to hold out.")] = 0.2,
    seed: Annotated[int, typer.Option(help="Another seed gives another split.")] = 0,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Leave out what is bad.")] = False,
    json: Json = False,
) -> None:
    """Turn labelled photos into TFRecords and a label map."""
    from cloudtrain.project import Project

    options = {"format": format, "validation": validation, "seed": seed, "skip_bad": skip_bad}
    result = Project.dataset(source, out, **options)
    _show(result, json, reports.dataset(result))


@app.command()
def evaluate(json: Json = False) -> None:
    """Measure an object detector's COCO mAP."""
    result = _project(json).evaluate()
    _show(result, json, reports.evaluation(result))


@app.command()
def export(
    format: Annotated[str, typer.Option(help="saved-model or tflite.")] = "saved-model",
    image: Annotated[Path | None, typer.Option(help="Try the model on this photo.")] = None,
    json: Json = False,
) -> None:
    """Write an object detector as a model for an app."""
    result = _project(json).export(format, image)
    _show(result, json, reports.export(result))


def main() -> None:
    # Imports and file lists make many objects and little garbage; none needs collecting at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="cloudtrain")
    except CloudtrainError as error:
        if os.environ.get("CLOUDTRAIN_DEBUG"):
            raise
        Console().say(f"Error: {error}")
        sys.exit(error.exit_code)
