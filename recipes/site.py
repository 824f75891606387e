"""What a recipe works with, and what it plans."""

import io
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts.base import Host, Result
from cloudtrain.recipes.index import index_variables, mirror_variables
from cloudtrain.recipes.probe import Facts

INSTALL_SECONDS = 4 * 3600


def zipped(files: Mapping[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, data in files.items():
            bundle.writestr(name, data)
    return archive.getvalue()


@dataclass
class Step:
    what: str
    apply: Callable[[], object]
    shows_output: bool = False
    # Steps that need no uploaded file can go on beside the upload, each track in its own order.
    track: Literal["stack", "data"] | None = None


@dataclass
class Site:
    host: Host
    facts: Facts
    console: Console
    mirrors: dict[str, str]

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
        return own | facts.login | facts.variables | index | mirror_variables(self.mirrors)

    @property
    def job_variables(self) -> dict[str, str]:
        return self.facts.login | mirror_variables(self.mirrors)

    def expand(self, path: str) -> str:
        return self.facts.home + path[1:] if path.startswith("~/") else path

    def run(self, command: Sequence[str], *, cwd: str = "/", stdin: bytes = b"") -> Result:
        return self.host.run(
            command,
            env=self.variables | {"NO_COLOR": "1"},
            cwd=cwd,
            stdin=stdin,
            timeout=INSTALL_SECONDS,
        )

    def must(
        self, command: Sequence[str], problem: str, *, cwd: str = "/", stdin: bytes = b""
    ) -> Result:
        """Run, or fail with the end of the output and `problem`, which names the next step."""
        result = self.run(command, cwd=cwd, stdin=stdin)
        if result.exit_code:
            raise CloudtrainError(problem + result.last_lines)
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
