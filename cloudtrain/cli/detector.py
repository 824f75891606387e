"""The commands for an object detector."""

from pathlib import Path
from typing import Annotated

import typer

from cloudtrain.cli.app import Json, app, project, show
from cloudtrain.wording import summaries


@app.command()
def dataset(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="Labelled photos, a COCO file or a data.yaml.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the records go.")] = Path("data"),
    format: Annotated[
        str | None, typer.Option(metavar="F", help="voc, coco or yolo; else detected.")
    ] = None,
    validation: Annotated[
        float, typer.Option(metavar="SHARE", help="The share to hold out.")
    ] = 0.2,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed gives another split.")] = 0,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Leave out what is bad.")] = False,
    json: Json = False,
) -> None:
    """Turn labelled photos into TFRecords and a label map."""
    from cloudtrain.project import Project

    result = Project.dataset(
        source, out, format=format, validation=validation, seed=seed, skip_bad=skip_bad
    )
    show(result, json, summaries.dataset(result))


@app.command()
def evaluate(json: Json = False) -> None:
    """Measure an Object Detection API model's mAP."""
    result = project(json).evaluate()
    show(result, json, summaries.evaluation(result))


@app.command()
def export(
    format: Annotated[
        str, typer.Option(metavar="F", help="saved-model or tflite.")
    ] = "saved-model",
    image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Try the model on this photo.")
    ] = None,
    json: Json = False,
) -> None:
    """Write an Object Detection API model for an app."""
    result = project(json).export(format, image)
    show(result, json, summaries.export(result))
