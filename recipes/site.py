"""What a recipe works with, and what it plans."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts.base import Host, Result
from cloudtrain.recipes.index import index_variables
from cloudtrain.recipes.probe import Facts

INSTALL_SECONDS = 4 * 3600


@dataclass
class Step:
    what: str
    apply: Callable[[], object]
    shows_output: bool = False


@dataclass
class Site:
    host: Host
    facts: Facts
    console: Console

    @property
    def tools(self) -> str:
        return f"{self.facts.root}/tools"

    @cached_property
    def variables(self) -> dict[str, str]:
        facts = self.facts
        index = index_variables(
            facts.variables, facts.pip_configs, facts.uv_configs, facts.certificates
        )
        own = {"UV_CACHE_DIR": f"{facts.root}/cache", "UV_PYTHON_DOWNLOADS": "never"}
        return own | facts.login | facts.variables | index | {"NO_COLOR": "1"}

    def run(self, command: Sequence[str], *, cwd: str = "/", stdin: bytes = b"") -> Result:
        return self.host.run(
            command, env=self.variables, cwd=cwd, stdin=stdin, timeout=INSTALL_SECONDS
        )

    def must(
        self, command: Sequence[str], problem: str, *, cwd: str = "/", stdin: bytes = b""
    ) -> Result:
        """Run, or fail with the end of the output and `problem`, which names the next step."""
        result = self.run(command, cwd=cwd, stdin=stdin)
        if result.exit_code:
            last = "".join(f"\n  {line}" for line in result.text.strip().splitlines()[-15:])
            raise CloudtrainError(problem + last)
        return result

    def carry_out(self, plan: Iterable[Step]) -> bool:
        """Whether there was anything to do."""
        steps = list(plan)
        for step in steps:
            if step.shows_output:
                self.console.say(f"{step.what} ...")
                step.apply()
            else:
                with self.console.working(step.what):
                    step.apply()
        return bool(steps)
