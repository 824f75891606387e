"""Finds checkpoints, checks that they are whole, and says which is the newest.

This runs on the client and inside the agent, so it never imports a framework and never unpickles.
"""

from cloudtrain.checkpoints.checkpoint import Checkpoint
from cloudtrain.checkpoints.order import newest, superseded
from cloudtrain.checkpoints.scan import point_to, survey

__all__ = ["Checkpoint", "newest", "point_to", "superseded", "survey"]
