"""Labelled photos as the TFRecords and label map that the Object Detection API trains on."""

from cloudtrain.dataset.conversion import FORMATS, convert
from cloudtrain.dataset.model import Counts, Dataset, Problem

__all__ = ["FORMATS", "Counts", "Dataset", "Problem", "convert"]
