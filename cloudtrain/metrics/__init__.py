"""Reads step and loss from what a training job writes anyway: event files and its log.

This runs inside the agent, so it never imports a framework.
"""

from cloudtrain.metrics.log_tail import last_logged_step
from cloudtrain.metrics.watcher import Watcher

__all__ = ["Watcher", "last_logged_step"]
