"""One HTML file on a training, made from what has been fetched."""

from cloudtrain.report.writing import Report, write_report

__all__ = ["Report", "write_report"]
