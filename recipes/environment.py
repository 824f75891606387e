"""The project's own Python environment: the stack, then its requirements."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

from cloudtrain.recipes import python, uv
from cloudtrain.recipes.probe import script_text
from cloudtrain.recipes.site import Site, Step
from cloudtrain.recipes.stacks import Stack


@dataclass
class Environment:
    site: Site
    folder: str
    work: str
    stack: Stack
    requirements: str | None

    @property
    def python(self) -> str:
        return f"{self.folder}/bin/python"

    def plan(self) -> Iterator[Step]:
        if not self._exists():
            yield from python.plan(self.site, self.stack.pythons)
            yield Step(f"Installing {self._label()}", self._create)
            if not self.requirements:
                return
        elif (
            "Would make no changes" in self.site.run(self._wanted("--dry-run"), cwd=self.work).text
        ):
            return
        yield Step(f"Installing {self.requirements or self._label()}", self._complete)

    def _label(self) -> str:
        return "a Python environment" if self.stack.shares_host_packages else self.stack.name

    def _exists(self) -> bool:
        # The interpreter is a link, which breaks if the host's Python goes.
        found = self.site.run(["cat", f"{self.folder}/pyvenv.cfg"]).text.splitlines()
        return f"prompt = {self.stack.name}" in found and not (
            self.site.run([self.python, "-Ic", ""]).exit_code
        )

    def _create(self) -> None:
        site, base = self.site, python.choose(self.site, self.stack.pythons).path
        problem = (
            f"Can't install {self._label()} on {site.host.name}. "
            "Check its disk and its access to a package index, then run `cloudtrain up` again."
        )
        options = ["--quiet", "--clear", "--python", base, "--prompt", self.stack.name]
        site.must([uv.path(site), "venv", *options, self.folder], problem)
        if self.stack.shares_host_packages:
            site.must([base, "-c", script_text("share_packages.py"), self.folder], problem)
        lock = self.stack.lock and files("cloudtrain.recipes") / "locks" / self.stack.lock
        pins = lock.read_bytes() if lock else "\n".join(self.stack.packages).encode()
        site.must(self._install("--requirements", "-"), problem, stdin=pins)

    def _complete(self) -> None:
        # uv keeps installed versions where it can, so the pins give way only to a requirement.
        self.site.must(
            self._wanted(),
            f"Can't install {self.requirements or self._label()} on {self.site.host.name}. "
            "Correct what uv names below, then run `cloudtrain up` again. "
            "The framework's version is chosen with `stack`, as in `tensorflow==2.19.1`.",
            cwd=self.work,
        )

    def _wanted(self, *options: str) -> list[str]:
        listed = [f"--requirements={self.requirements}"] if self.requirements else []
        return self._install(*options, *listed, *self.stack.packages)

    def _install(self, *arguments: str) -> list[str]:
        return [uv.path(self.site), "pip", "install", "--python", self.python, *arguments]
