"""The commands that help to choose a machine."""

from typing import Annotated

import typer

from cloudtrain.cli.app import Json, app, project, show


@app.command()
def offers(
    gpu: Annotated[str | None, typer.Option(metavar="G", help="A model, such as T4.")] = None,
    gpu_memory: Annotated[
        str | None, typer.Option(metavar="GB", help="At least these GB in each GPU.")
    ] = None,
    count: Annotated[int | None, typer.Option(metavar="N", help="At least this many GPUs.")] = None,
    region: Annotated[
        list[str] | None, typer.Option(metavar="R", help="Several times, or `all`.")
    ] = None,
    spot: Annotated[bool, typer.Option("--spot", help="Go by the spot price.")] = False,
    hours: Annotated[
        str | None, typer.Option(metavar="N", help="A job's length; with --buy, a month's use.")
    ] = None,
    buy: Annotated[
        str | None, typer.Option(metavar="PRICE", help="Compare with a machine at this price.")
    ] = None,
    watts: Annotated[int | None, typer.Option(metavar="W", help="What that machine draws.")] = None,
    electricity: Annotated[
        str | None, typer.Option(metavar="PRICE", help="The price of a kWh.")
    ] = None,
    json: Json = False,
) -> None:
    """List AWS's GPU machines, cheapest first."""
    from cloudtrain.project import Project
    from cloudtrain.verbs.offers import words

    result = Project.offers(
        gpu=gpu,
        gpu_memory=gpu_memory,
        count=count,
        region=region,
        spot=spot,
        hours=hours,
        buy=buy,
        watts=watts,
        electricity=electricity,
    )
    show(result, json, words(result))


@app.command()
def doctor(json: Json = False) -> None:
    """Check computer, project, account and machine; rent nothing."""
    from cloudtrain.doctor import words
    from cloudtrain.project import Project

    result = Project.doctor()
    show(result, json, words(result))
    raise typer.Exit(not result.ok)


@app.command()
def bench(json: Json = False) -> None:
    """Time a small training on the machine's CPU and each GPU."""
    from cloudtrain.verbs.bench import words

    result = project(json).bench()
    show(result, json, words(result))
