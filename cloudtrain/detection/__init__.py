"""The client's side of the TensorFlow Object Detection API: its config files."""

from cloudtrain.detection.adopt import find_pipeline, is_tf1, stack_for
from cloudtrain.detection.pipeline import Pipeline, prepare

__all__ = ["Pipeline", "find_pipeline", "is_tf1", "prepare", "stack_for"]
