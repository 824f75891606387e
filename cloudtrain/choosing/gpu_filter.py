"""Which of AWS's GPU machines the user asks about."""

from collections.abc import Callable

from cloudtrain.basics.spelling import nearest
from cloudtrain.errors import UsageError
from cloudtrain.infra import catalog
from cloudtrain.infra.catalog import Specification
from cloudtrain.spending.quantities import from_flag, parse_gigabytes, parse_number


class GpuFilter:
    def __init__(
        self, gpu: str | None, gpu_memory: str | float | None, count: str | float | None
    ) -> None:
        self._tests: dict[str, Callable[[Specification], bool]] = {}  # by flag
        # The config's way to say it, `L4:4`, works too.
        name, counted, number = ("any" if gpu is None else gpu).partition(":")
        if name.strip().lower() not in ("any", "auto"):
            model = _model(name)
            self._tests["--gpu"] = lambda kind: kind.gpu == model
        if gpu_memory is not None:
            gigabytes = from_flag("--gpu-memory", parse_gigabytes, gpu_memory)
            self._tests["--gpu-memory"] = lambda kind: kind.gpu_memory >= gigabytes
        if counted or count is not None:
            flag, value = ("--gpu", number) if count is None else ("--count", count)
            least = from_flag(flag, parse_number, value)
            self._tests["--count"] = lambda kind: kind.number >= least

    def select(self, kinds: list[Specification], without: str = "") -> list[Specification]:
        tests = [test for flag, test in self._tests.items() if flag != without]
        return [kind for kind in kinds if all(test(kind) for test in tests)]

    def loosenings(self, kinds: list[Specification]) -> list[str]:
        """Each change to one filter that would let some of `kinds` through."""
        ways = []
        for flag in self._tests:
            if not (others := self.select(kinds, without=flag)):
                continue
            if flag == "--gpu":
                ways.append(f"change --gpu to one of {', '.join(catalog.models(others))}")
            else:
                most = max(k.number if flag == "--count" else k.gpu_memory for k in others)
                ways.append(f"lower {flag} to {most}")
        if not ways and kinds:
            ways.append(f"loosen more than one of {', '.join(self._tests)}")
        return ways


def _model(name: str) -> str:
    model, rented = catalog.model(name), catalog.models(catalog.rentable())
    if model is None:
        raise UsageError(f"--gpu: AWS rents no `{name}`. {nearest(name, rented)}")
    if model not in rented:
        successor = catalog.SUCCESSORS[model]
        raise UsageError(f"--gpu: AWS has retired the {model}. Try `--gpu {successor}`.")
    return model
