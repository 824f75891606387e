"""The training step, among the values that a script saved beside its weights."""

from collections.abc import Mapping

# The most trusted first.
KEYS = (
    "global_step",
    "global_steps",
    "step",
    "train_step",
    "iteration",
    "iter_num",
    "iter",
    "num_updates",
)
# The dictionaries in which scripts keep them.
HOLDERS = ("meta", "state", "trainer_state", "train_state", "trainer", "app")


def find_flattened(values: Mapping[str, object]) -> int | None:
    """Among values whose nested keys are joined with dots."""
    held = ({key: values.get(f"{holder}.{key}") for key in KEYS} for holder in HOLDERS)
    return find(values, *held)


def find(*places: object) -> int | None:
    for values in places:
        if isinstance(values, Mapping):
            for value in map(values.get, KEYS):
                if isinstance(value, str) and value.isdecimal() and len(value) < 19:
                    return int(value)
                if type(value) is int and 0 <= value < 1 << 63:
                    return value
    return None
