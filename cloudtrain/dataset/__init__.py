"""Labelled photos as the TFRecords and label map that the Object Detection API trains on."""

from cloudtrain.dataset.conversion import convert
from cloudtrain.dataset.model import Counts, Dataset, Problem

__all__ = ["Counts", "Dataset", "Problem", "convert"]
