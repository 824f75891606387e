"""Writes down what an app must know about model.tflite."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

MEANINGS = {
    "boxes": "top, left, bottom, right, as fractions of the photo",
    "classes": "a line of `labels.txt`, counting from 0",
    "scores": "from 0 to 1",
    "count": "how many of the above are filled in",
}

GUIDE = """\
# model.tflite

Copy `model.tflite` and `labels.txt` into `app/src/main/assets/`. `model.json` has the facts below.

The input is {type} `{shape}`: the upright photo in {colours}, stretched to {width} x {height}.
Each value from 0 to 255 becomes `(value - mean) / std`, with mean `{mean}` and std `{std}`.

| Output | Name | Shape (float32) | Meaning |
|---|---|---|---|
{rows}
{mediapipe}
## With LiteRT or TensorFlow Lite

```kotlin
// `model` and `pixels` are direct ByteBuffers in native order: the file, and the input above.
{arrays}
Interpreter(model).runForMultipleInputsOutputs(arrayOf(pixels), mapOf({outputs}))
val found = (0 until count[0].toInt()).filter {{ scores[0][it] >= 0.5f }}
```
"""

MEDIAPIPE = """
## With MediaPipe

The model carries its labels and normalisation as metadata, so `com.google.mediapipe:tasks-vision`
needs nothing else.

```kotlin
val options = ObjectDetector.ObjectDetectorOptions.builder()
    .setBaseOptions(BaseOptions.builder().setModelAssetPath("model.tflite").build())
    .setScoreThreshold(0.5f)
    .build()
val detector = ObjectDetector.createFromOptions(context, options)
val found = detector.detect(BitmapImageBuilder(bitmap).build()).detections()
```
"""


def write_guide(description: dict[str, Any], folder: Path) -> None:
    (folder / "model.json").write_text(json.dumps(description, indent=2) + "\n")
    outputs = list(enumerate(description["outputs"]))
    _, height, width, channels = description["input"]["shape"]
    guide = GUIDE.format(
        **description["input"],
        height=height,
        width=width,
        colours="grey" if channels == 1 else "RGB",
        rows="\n".join(
            f"| {number} | {output['name']} | `{output['shape']}` | {MEANINGS[output['name']]} |"
            for number, output in outputs
        ),
        mediapipe=MEDIAPIPE if description["metadata"] else "",
        arrays="\n".join(f"val {out['name']} = {_array(out['shape'])}" for _, out in outputs),
        outputs=", ".join(f"{number} to {output['name']}" for number, output in outputs),
    )
    (folder / "README.md").write_text(guide)


def _array(shape: list[int]) -> str:
    if len(shape) == 1:
        return f"FloatArray({shape[0]})"
    return f"Array({shape[0]}) {{ {_array(shape[1:])} }}"
