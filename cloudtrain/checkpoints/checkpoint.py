"""What a survey reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Checkpoint:
    path: str
    """Posix, relative to outputs, in the form that the framework loads (a bundle's prefix)."""
    format: str
    files: tuple[str, ...]
    """Posix, relative to outputs: those of its files that exist."""
    step: int | None
    """From the contents where they hold one, else from the name."""
    problem: str | None
    """None when it can be used, else the reason."""
    resumable: bool
    """False for a final or best model that lies beside other checkpoints."""
    size: int
    """Of its files together, in bytes."""
    verified: bool
    """False for a format whose contents we can't check. With no problem, it is still usable."""

    @property
    def state(self) -> str:
        return "broken" if self.problem else "complete" if self.verified else "unverified"
