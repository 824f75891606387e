"""Puts TFLite metadata and the labels inside a model, which MediaPipe's ObjectDetector needs."""

from __future__ import annotations

import importlib.util
import io
import zipfile
from pathlib import Path
from typing import Any

# What the Android libraries call each output.
NAMES = {
    "boxes": "location",
    "classes": "category",
    "scores": "score",
    "count": "number of detections",
}


def add(model: bytes, description: dict[str, Any], labels: list[str]) -> bytes | None:
    """None where MediaPipe isn't installed, as on TensorFlow 1."""
    schema = _schema()
    if not schema:
        return None
    from tensorflow.lite.python import schema_py_generated as tflite
    from tensorflow.lite.tools import flatbuffer_utils

    parts = flatbuffer_utils.convert_bytearray_to_object(bytearray(model))
    entry = _make(tflite.MetadataT, name="TFLITE_METADATA", buffer=len(parts.buffers))
    parts.metadata = [*(parts.metadata or []), entry]
    parts.buffers.append(_make(tflite.BufferT, data=_metadata(schema, description)))

    # The files that metadata names follow the model, as an uncompressed zip.
    file = io.BytesIO(flatbuffer_utils.convert_object_to_bytearray(parts))
    with zipfile.ZipFile(file, "a") as archive:
        text = "".join(f"{name}\n" for name in labels)
        archive.writestr(zipfile.ZipInfo(description["labels"]), text)
    return file.getvalue()


def _schema() -> Any:
    """MediaPipe's schema alone: importing its package would need OpenCV and a display library."""
    package = importlib.util.find_spec("mediapipe")
    if not package or not package.origin:
        return None
    path = Path(package.origin).parent / "tasks/metadata/metadata_schema_py_generated.py"
    spec = importlib.util.spec_from_file_location("tflite_metadata_schema", path)
    if not spec or not spec.loader or not path.is_file():
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _metadata(schema: Any, description: dict[str, Any]) -> bytes:
    import flatbuffers

    per_object = [NAMES[name] for name in ("boxes", "classes", "scores")]
    graph = _make(
        schema.SubGraphMetadataT,
        inputTensorMetadata=[_image(schema, description["input"])],
        outputTensorMetadata=[
            _output(schema, output["name"], description["labels"])
            for output in description["outputs"]
        ],
        outputTensorGroups=[
            _make(schema.TensorGroupT, name="detection_result", tensorNames=per_object)
        ],
    )
    root = _make(
        schema.ModelMetadataT,
        name="ObjectDetector",
        subgraphMetadata=[graph],
        minParserVersion="1.2.0",  # the first with tensor groups
    )
    builder = flatbuffers.Builder(0)
    builder.Finish(root.Pack(builder), b"M001")
    return bytes(builder.Output())


def _image(schema: Any, image: dict[str, Any]) -> Any:
    spaces = schema.ColorSpaceType
    space = spaces.GRAYSCALE if image["shape"][3] == 1 else spaces.RGB
    normalise = _make(
        schema.ProcessUnitT,
        optionsType=schema.ProcessUnitOptions.NormalizationOptions,
        options=_make(schema.NormalizationOptionsT, mean=image["mean"], std=image["std"]),
    )
    content = _content(schema, "ImageProperties", colorSpace=space)
    return _make(schema.TensorMetadataT, name="image", content=content, processUnits=[normalise])


def _output(schema: Any, role: str, labels: str) -> Any:
    if role == "boxes":  # the index says where left, top, right and bottom are
        corners = schema.BoundingBoxType.BOUNDARIES
        content = _content(schema, "BoundingBoxProperties", index=[1, 0, 3, 2], type=corners)
    else:
        content = _content(schema, "FeatureProperties")
    if role != "count":
        content.range = _make(schema.ValueRangeT, min=2, max=2)
    tensor = _make(schema.TensorMetadataT, name=NAMES[role], content=content)
    if role == "classes":
        kind = schema.AssociatedFileType.TENSOR_VALUE_LABELS
        tensor.associatedFiles = [_make(schema.AssociatedFileT, name=labels, type=kind)]
    return tensor


def _content(schema: Any, kind: str, **fields: Any) -> Any:
    return _make(
        schema.ContentT,
        contentPropertiesType=getattr(schema.ContentProperties, kind),
        contentProperties=_make(getattr(schema, f"{kind}T"), **fields),
    )


def _make(table: Any, **fields: Any) -> Any:
    """Older generated classes take no arguments."""
    made = table()
    vars(made).update(fields)
    return made
