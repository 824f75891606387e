"""cloudtrain.yaml: read, checked, and explained when it is wrong."""

from cloudtrain.config.load import load_config
from cloudtrain.config.model import Config, Gpu, Machine

__all__ = ["Config", "Gpu", "Machine", "load_config"]
