"""The keys of cloudtrain.yaml, and what each may hold."""

import ipaddress
import os
import re
import shlex
import string
from pathlib import PurePosixPath
from typing import Annotated, NamedTuple
from urllib.parse import quote

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    StringConstraints,
)

from cloudtrain.basics.spelling import nearest
from cloudtrain.config.document import Document
from cloudtrain.errors import UsageError
from cloudtrain.hosts.address import parse_address
from cloudtrain.recipes.stack_refusal import StackError
from cloudtrain.recipes.stacks import Spec, Stack, Target, choose_stack, parse_stack
from cloudtrain.records.needs import Demand
from cloudtrain.spending.money import parse_money
from cloudtrain.spending.quantities import parse_duration, parse_gigabytes

PROVIDER_KEYS = {
    "local": (),
    "ssh": ("host", "identity_file", "dir", "price", "stop_command"),
    "aws": ("regions", "instance_type", "disk", "ssh_cidr", "spot", "nodes"),
}
MOST_NODES = 64
_GPU_WORDS = ("auto", "none", "any")


class Gpu(NamedTuple):
    name: str  # auto, none, any or a model
    number: int


def _one_of(value: str, choices: list[str]) -> str:
    if value.lower() not in choices:
        raise ValueError(f"`{value}` is not known. {nearest(value, choices)}")
    return value.lower()


def _python(value: str) -> str:
    if not re.fullmatch(r"\d\.\d+(\.\d+)?|(/|~/).+", value):
        raise ValueError("expected a version such as 3.11, or a path such as /usr/bin/python3.")
    return value


def _command(value: str) -> str:
    try:
        shlex.split(value)
    except ValueError:
        raise ValueError("a quote is not closed.") from None
    return value


def _money(value: str) -> str:
    parse_money(value)
    return value


def _resume_args(value: str) -> str:
    for word in set(re.findall(r"(?<!\$){(\w*)}", _command(value))) - {"checkpoint"}:
        raise ValueError(f"`{{{word}}}` means nothing here. Did you mean `{{checkpoint}}`?")
    return value


def _url(value: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]+\S*", value):
        raise ValueError("expected an address that starts with https://.")
    return value.rstrip("/")


def _source(value: str) -> str:
    scheme, found, rest = value.partition("://")
    if found and scheme.lower() in ("http", "https", "s3") and rest:
        if scheme.lower() != "s3" and not re.fullmatch(r"[^#]+(#sha256=[0-9a-fA-F]{64})?", rest):
            raise ValueError("a checksum goes at the end as #sha256= and 64 hex digits.")
        safe = rest if scheme.lower() == "s3" else quote(rest, string.punctuation)
        return f"{scheme.lower()}://{safe}"
    if not found and value.startswith(("/", "~/")):
        return value
    raise ValueError("expected https://..., s3://... or a path on the machine that starts with /.")


def _gpu(value: str) -> str:
    name, counted, number = (part.strip() for part in value.partition(":"))
    if counted and not (number.isdecimal() and 0 < int(number) <= 64):
        raise ValueError("the number after the colon counts GPUs, as in `L4:4`.")
    if re.search(r"\d|titan|rubin", name, re.I):
        return name.upper() + counted + number
    return _one_of(name, [*_GPU_WORDS, "T4", "L4", "A10G"]) + counted + number


def _inner_path(value: str) -> str:
    path = PurePosixPath(value.replace("\\", "/"))
    if not path.parts or ".." in path.parts or re.match(r"[/~]|\w:", str(path)):
        raise ValueError(f"`{value}` is not inside the project folder. Give a path below it.")
    if path.parts[0] in (".cloudtrain", ".git"):
        raise ValueError(f"{path.parts[0]} belongs to a tool. Choose another folder.")
    return str(path)


def _pattern(value: str) -> str:
    """A slash at the end means folders only."""
    return _inner_path(value) + "/" * value.endswith(("/", "\\"))


def _variable_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", value, re.ASCII):
        raise ValueError("give only a variable's name, in letters, digits and _.")
    return value


def _hosts(values: list[str]) -> list[str]:
    try:
        named = [str(parse_address(value)) for value in values]
    except ValueError as error:
        raise ValueError(f"{error}. For several machines, put each on a line after `- `.") from None
    if twice := [name for name in named if named.count(name) > 1]:
        raise ValueError(f"{twice[0]} is listed twice. One entry uses all of a machine's GPUs.")
    _nodes(len(values) or 1)
    return values


def _nodes(number: int) -> int:
    if not 1 <= number <= MOST_NODES:
        raise ValueError(f"expected 1 to {MOST_NODES} machines.")
    return number


def _network(value: str) -> str:
    try:
        return str(ipaddress.IPv4Network(value, strict=False))
    except ValueError:
        raise ValueError("expected an IPv4 range, such as 203.0.113.0/24.") from None


def _listed(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Lower = Annotated[Text, AfterValidator(str.lower)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Url = Annotated[Text, AfterValidator(_url)]
InnerPath = Annotated[Text, AfterValidator(_inner_path)]
Duration = Annotated[int, BeforeValidator(parse_duration)]
Money = Annotated[Text, AfterValidator(_money)]
Gigabytes = Annotated[int, BeforeValidator(lambda value: round(parse_gigabytes(value)))]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Machine(_Section):
    provider: Annotated[Text, AfterValidator(lambda v: _one_of(v, list(PROVIDER_KEYS)))] = "local"
    gpu: Annotated[Text, AfterValidator(_gpu)] = "auto"
    host: Annotated[
        list[Text],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        AfterValidator(_hosts),
    ] = Field(default_factory=list)
    identity_file: Text | None = None
    dir: Text | None = None
    price: Money | None = None
    stop_command: Annotated[Text, AfterValidator(_command)] | None = None
    spot: bool = False
    regions: Annotated[list[Lower], BeforeValidator(_listed)] = Field(default_factory=list)
    instance_type: Lower | None = None
    disk: Annotated[Gigabytes, Field(ge=8, le=16384)] | None = None
    ssh_cidr: Annotated[Text, AfterValidator(_network)] | None = None
    nodes: Annotated[int, AfterValidator(_nodes)] = 1

    @property
    def wanted_gpu(self) -> Gpu:
        name, _, number = self.gpu.partition(":")
        return Gpu("any" if name == "auto" and self.provider == "aws" else name, int(number or 1))


class Limits(_Section):
    budget: Money | None = None
    time: Duration | None = None
    idle: Duration | None = None


class Mirrors(_Section):
    pypi: Url | None = None
    conda: Annotated[Url, AfterValidator(lambda u: u.removesuffix("/conda-forge"))] | None = None
    huggingface: Url | None = None


class Config(_Section):
    name: Text | None = None
    run: Text
    outputs: InnerPath = "outputs"
    resume_args: Annotated[Text, AfterValidator(_resume_args)] | None = None
    checkpoints: Annotated[Text, AfterValidator(_pattern)] | None = None
    stack: Annotated[Text, AfterValidator(lambda text: str(parse_stack(text)))] = "none"
    python: Annotated[Text, AfterValidator(_python)] | None = None
    requirements: InnerPath | None = None
    setup: Text | None = None
    data: dict[InnerPath, Annotated[Text, AfterValidator(_source)]] = Field(default_factory=dict)
    mirrors: Mirrors = Field(default_factory=Mirrors)
    env: dict[VariableName, str] = Field(default_factory=dict)
    secrets: Annotated[list[VariableName], BeforeValidator(_listed)] = Field(default_factory=list)
    machine: Machine = Field(default_factory=Machine)
    limits: Limits = Field(default_factory=Limits)

    _document: Document = PrivateAttr()

    @property
    def stack_spec(self) -> Spec:
        return parse_stack(self.stack)

    @property
    def demand(self) -> Demand | None:
        """What `requirements` say about the framework's version."""
        if not (self.requirements and self.stack_spec.framework):
            return None
        from cloudtrain.recipes import demand, requirements

        listing = requirements.read(self._document.file.parent / self.requirements)
        return demand.demand(self.stack_spec, listing, self.python)

    def read_secrets(self) -> dict[str, str]:
        if missing := [name for name in self.secrets if not os.environ.get(name)]:
            raise self.error("secrets", f"{', '.join(missing)} is not set here. Export it first.")
        return {name: os.environ[name] for name in self.secrets}

    def choose_stack(self, target: Target | None) -> Stack:
        try:
            return choose_stack(self.stack_spec, self.python, target, self.demand)
        except StackError as error:
            raise self.error(error.key, str(error)) from None

    def error(self, key: str, message: str) -> UsageError:
        """A mistake at a dotted key, with its file and line."""
        return self._document.error(tuple(key.split(".")), f"{key}: {message}")
