"""Take training code from a laptop to a rented GPU, and bring the results home."""

from typing import TYPE_CHECKING

from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError

if TYPE_CHECKING:
    from cloudtrain.project import Project

__version__ = "0.1.0"
__all__ = ["CloudtrainError", "Console", "Project", "__version__"]


def __getattr__(name: str) -> object:
    # Lazy, because the agent imports this package on hosts that lack the client's libraries.
    if name == "Project":
        from cloudtrain.project import Project

        return Project
    raise AttributeError(name)
