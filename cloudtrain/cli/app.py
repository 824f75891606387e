"""What all commands share."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from cloudtrain import __version__
from cloudtrain.console import Console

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
Id = Annotated[
    str | None, typer.Option("--id", metavar="ID", help="A machine that `status --all` lists.")
]
Extra = Annotated[
    list[str] | None, typer.Argument(metavar="-- ARGS", help="Added to the `run` command.")
]


def project(json: bool = False, id: str | None = None) -> "Project":
    from cloudtrain.project import Project

    console = Console(log_to=sys.stderr if json else None)
    return Project(".", console) if id is None else Project.by_id(id, ".", console)


def show(result: object, json: bool, words: str | None = None) -> None:
    if json:
        from cloudtrain.basics.encoding import to_json

        print(to_json(result))
    elif words:
        print(words)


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
