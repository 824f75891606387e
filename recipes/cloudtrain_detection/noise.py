"""Keeps notices about the API's age out of the log. Errors still show."""

from __future__ import annotations

import logging
import os
import re
import warnings

ROUTINE = re.compile(
    r"deprecated|Instructions for updating|contrib module will not be included"
    r"|Maybe overwriting|Ignoring config override|depth of additional conv|Reduce to /job"
    r"|num_readers has been reduced|`num_readers` has been|untraced functions"
    r"|Skipping full serialization|non-serializable|Importing a function|model_fn.*includes params"
    r"|Forced number of epochs|Expected number of evaluation epochs"
    r"|Value in checkpoint could not be found|Detecting that an object or model"
    r"|^Collective |^batch_all_reduce"
)


def reduce() -> None:
    """Call this before importing TensorFlow."""
    from absl import logging as absl_logging

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # of the C++ log, errors only
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # announces itself whatever the level
    for category in (DeprecationWarning, FutureWarning, SyntaxWarning):
        warnings.simplefilter("ignore", category)
    warnings.filterwarnings("ignore", message="(?s).*deprecated")
    for logger in (logging.getLogger("tensorflow"), absl_logging.get_absl_logger()):
        logger.addFilter(_worth_showing)
    logging.getLogger("tensorflow").propagate = False  # or each line is printed twice


def _worth_showing(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR or not ROUTINE.search(record.getMessage())
