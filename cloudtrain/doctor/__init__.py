"""Finding out what would keep training off the GPU. It only looks."""

from cloudtrain.doctor.examination import examine
from cloudtrain.doctor.findings import Check, Diagnosis
from cloudtrain.doctor.text import words

__all__ = ["Check", "Diagnosis", "examine", "words"]
