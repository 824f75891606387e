"""The project's own Python environment: the stack, then its requirements."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from cloudtrain.recipes import conda_forge, python, uv
from cloudtrain.recipes.probe import script_text
from cloudtrain.recipes.site import Site, Step
from cloudtrain.recipes.stacks import Stack
from cloudtrain.transfer.manifest import hash_block

_WITH_OVERRIDES = 'exec "$@" --overrides <(echo "$0")'


@dataclass
class Environment:
    site: Site
    folder: str
    work: str
    stack: Stack
    requirements: str | None
    versions: list[str] = field(default_factory=list)  # to keep to, where they still resolve

    @property
    def python(self) -> str:
        return f"{self.folder}/bin/python"

    @cached_property
    def is_new(self) -> bool:
        # The interpreter is a link, which breaks if the host's Python goes.
        found = self.site.run(["cat", f"{self.folder}/pyvenv.cfg"]).text.splitlines()
        return f"prompt = {self._name}" not in found or bool(
            self.site.run([self.python, "-Ic", ""]).exit_code
        )

    def plan(self) -> Iterator[Step]:
        site, stack, release, new = self.site, self.stack, self.stack.release, self.is_new
        if new:
            for step in () if stack.interpreter else python.plan(site, stack.pythons):
                yield replace(step, track="stack")
            yield Step(f"Installing {stack.label}", self._create, track="stack")
        if release and release.conda:
            prefix = f"{self.folder}/cuda"
            if new or site.run(["test", "-d", f"{prefix}/lib"]).exit_code:
                what = f"Installing {' and '.join(release.conda)}"
                yield Step(
                    what, lambda: conda_forge.install(site, prefix, release.conda), track="stack"
                )
        if self.requirements if new else not self._is_complete():
            yield Step(f"Installing {self.requirements or stack.label}", self._complete)

    def install(self, *arguments: str) -> list[str]:
        return [uv.path(self.site), "pip", "install", "--python", self.python, *arguments]

    @property
    def problem(self) -> str:
        return (
            f"Can't install {self.stack.label} on {self.site.host.name}. Check its disk and its "
            "access to a package index (see `mirrors`), then run `cloudtrain up` again."
        )

    @property
    def _name(self) -> str:
        """An environment that was made under another name is rebuilt."""
        stack = self.stack
        identity = repr((stack.label, stack.pythons, stack.spec.source)).encode()
        return f"{stack.spec.name}-{hash_block(identity).hex()[:6]}"

    def _is_complete(self) -> bool:
        answer = self.site.run(self._wanted("--dry-run"), cwd=self.work)
        return "Would make no changes" in answer.text

    def _create(self) -> None:
        site, stack = self.site, self.stack
        base = site.expand(stack.interpreter or python.choose(site, stack.pythons).path)
        unusable = f"Can't use the Python {base} on {site.host.name}. Correct `python`."
        venv = [uv.path(site), "venv", "--quiet", "--python", base, self.folder]
        site.must([*venv, "--clear"], unusable)
        if stack.interpreter or not stack.spec.framework:
            site.must([base, "-c", script_text("share_packages.py"), self.folder], unusable)
        pins = "\n".join(stack.pins or stack.wanted).encode()
        site.must(self.install("--requirements", "-"), self.problem, stdin=pins)
        # Named last, so that an install that was cut short is done again from its pins.
        site.must([*venv, "--allow-existing", "--prompt", self._name], unusable)

    def _complete(self) -> None:
        if self.versions:
            same = "\n".join(self.versions).encode()
            if not self.site.run(
                self._wanted("--constraints=-"), cwd=self.work, stdin=same
            ).exit_code:
                return
            self.site.console.say(
                "The earlier machine's versions don't resolve; taking the nearest."
            )
        # uv keeps installed versions where it can, so the pins give way only to a requirement.
        self.site.must(
            self._wanted(),
            f"Can't install {self.requirements or self.stack.label} on {self.site.host.name}. "
            "Correct what uv names below, then run `cloudtrain up` again."
            + " To change the framework's version, pin it in the requirements."
            * bool(self.stack.version),
            cwd=self.work,
        )

    def _wanted(self, *options: str) -> list[str]:
        listed = [f"--requirements={self.requirements}"] if self.requirements else []
        command = self.install(*options, *listed, *self.stack.wanted)
        if not (listed and self.stack.left_out):
            return command
        # An override that never applies takes a package out. uv wants a file, and stdin is in use.
        never = "\n".join(f"{name}; sys_platform == 'never'" for name in self.stack.left_out)
        return ["bash", "--norc", "-c", _WITH_OVERRIDES, never, *command]
