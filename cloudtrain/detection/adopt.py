"""What `init` needs to know about a project that exists already."""

import contextlib
import posixpath
import re
from pathlib import Path

from cloudtrain.detection import textformat
from cloudtrain.detection.textformat import Field
from cloudtrain.errors import UsageError
from cloudtrain.records.outputs import OWN
from cloudtrain.transfer.clutter import is_clutter
from cloudtrain.transfer.walk import walk

_HEAD = 1 << 20
_MODEL = re.compile(rb"\bmodel\s*:?\s*[{<]")
_NOT_THE_USERS = re.compile(
    r"pre.?trained|export|samples/|configs/tf2/|test_?data/|_coco|^outputs/"
)


def find_pipeline(root: Path) -> str | None:
    """The likeliest config to train with, relative to `root`."""
    files = walk(root, skip=lambda path: is_clutter(root, path) or path.endswith(f"{OWN}/"))
    # Downloads and exports come with a config too, beside the finished model.
    finished = {
        re.sub(r"(saved_model/saved_model|frozen_inference_graph)\.pb$", "", path)
        for path in files
        if path.endswith(".pb")
    }

    def unlikeliness(path: str) -> tuple[bool, bool, int, str]:
        name = posixpath.basename(path)
        folder = path.removesuffix(name)
        foreign = bool(folder) and (
            folder in finished or bool(_NOT_THE_USERS.search(folder.lower()))
        )
        return foreign, name.lower() != "pipeline.config", path.count("/"), path

    for path in sorted((p for p in files if p.lower().endswith(".config")), key=unlikeliness):
        with contextlib.suppress(UsageError, OSError):
            if posixpath.basename(path).lower() == "pipeline.config":
                # It may have a typo or be saved as UTF-16, which `prepare` will point out.
                with (root / path).open("rb") as file:
                    if _MODEL.search(file.read(_HEAD).replace(b"\0", b"")):
                        return path
            elif _read(root, path).get("model"):
                return path
    return None


def is_tf1(root: Path, source: str) -> bool:
    try:
        return bool(written_for_tf1(_read(root, source)))
    except UsageError:
        return False


def stack_for(*, tf1: bool) -> str:
    return "object-detection-tf1" if tf1 else "object-detection"


def written_for_tf1(config: Field) -> bool | None:
    """None if the config does not tell. The surest signs come first."""
    if config.get("model", "center_net"):
        return False
    for model in ("ssd", "faster_rcnn"):
        extractor = config.get("model", model, "feature_extractor", "type")
        if extractor and extractor.raw.lower().startswith(("ssd_", "faster_rcnn_", "embedded_")):
            return not extractor.raw.lower().endswith("_keras")
    if version := config.get("train_config", "fine_tune_checkpoint_version"):
        return version.raw.upper() in ("V1", "1")
    if checkpoint := config.get("train_config", "fine_tune_checkpoint"):
        name = posixpath.basename(checkpoint.path).lower()
        if ".ckpt" in name or name.startswith("ckpt-"):
            return ".ckpt" in name
    if config.get("graph_rewriter") or config.get("train_config", "from_detection_checkpoint"):
        return True
    return None


def _read(root: Path, source: str) -> Field:
    return textformat.parse(textformat.read(root / source, source), source)
