"""Timing one small training on the machine's CPU and on each of its GPUs."""

import contextlib
import json
import re
import textwrap
import time
from dataclasses import dataclass
from typing import Any

from cloudtrain.client.link import Link
from cloudtrain.config import Config
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.hosts.base import Result
from cloudtrain.recipes.compatibility import TABLE, Framework
from cloudtrain.recipes.probe import script_text
from cloudtrain.recipes.running import Python, runner_on
from cloudtrain.recipes.survey import describe
from cloudtrain.records.results import MachineStatus
from cloudtrain.spending.money import money_text
from cloudtrain.verbs import limit
from cloudtrain.verbs.software import bring_up_to_date
from cloudtrain.verbs.upload import Scan
from cloudtrain.wording.summaries import table

DEADLINE = 150
_NEWS = re.compile(rb"\n<bench>(.*)\n")


@dataclass
class Timing:
    device: str  # CPU, GPU 0, ...
    name: str
    steps_per_second: float
    ratio_to_cpu: float
    cost_per_1000_steps: float | None  # at the whole machine's price, if that is known


@dataclass
class Bench:
    machine: MachineStatus  # of several nodes, the first
    framework: str
    price_per_hour: float | None  # of that node
    currency: str | None
    devices: list[Timing]  # the CPU first
    no_gpu: str | None  # why none was timed


def bench(link: Link, config: Config) -> Bench:
    with link.minding_the_bill():
        there = link.lock()
        if there.is_busy:
            raise CloudtrainError(
                "A job is running, and the two would slow each other down. Wait for its end, "
                "or stop it with `cloudtrain stop`."
            )
        bring_up_to_date(link, config, there, Scan(link, config))
        news = _measure(link, config.stack_spec.framework or _installed(link))
        spend, _ = limit.spend(link, reachable=True)

    price, currency = (spend.price_per_hour, spend.currency) if spend else (None, None)
    price = price and price / link.provider.nodes
    rates = [(each, each["steps"] / each["seconds"]) for each in news if "device" in each]
    devices = [
        Timing(each["device"], each["name"], rate, rate / rates[0][1], _cost(price, rate))
        for each, rate in rates
    ]
    unwanted = config.machine.wanted_gpu.name == "none"
    why = "the config says `gpu: none`" if unwanted else "the machine has no NVIDIA GPU"
    no_gpu = why if len(devices) == 1 else None
    machine = MachineStatus("ready", link.machine.provider, link.provider.label)
    return Bench(machine, news[0]["framework"], price, currency, devices, no_gpu)


def _cost(price_per_hour: float | None, steps_per_second: float) -> float | None:
    return price_per_hour and price_per_hour * 1000 / steps_per_second / 3600


def _installed(link: Link) -> Framework:
    """For a project with no stack."""
    python = Python(runner_on(link.host, {}), [*link.command("execute"), "python"])
    about = describe(python, [*TABLE.frameworks.values()])
    if not about.modules:
        *some, last = (f"`{name}`" for name in TABLE.frameworks)
        raise UsageError(
            "`bench` needs a framework, and this project's environment has none. Set `stack` to "
            f"{', '.join(some)} or {last}, then run it again."
        )
    return about.framework


def _measure(link: Link, framework: Framework) -> list[dict[str, Any]]:
    """All that the script tells."""
    news: list[dict[str, Any]] = []
    heard, began = bytearray(), time.monotonic()
    program = ["python", "-I", "-c", script_text("bench.py"), script_text(framework.probe)]
    arguments = [framework.title, "gpu" if link.machine.gpus else "cpu", str(DEADLINE)]
    with contextlib.ExitStack() as stage:

        def listen(data: bytes) -> None:
            heard.extend(data)
            for line in _NEWS.findall(heard)[len(news) :]:
                news.append(json.loads(line))
                if device := news[-1].get("begins"):
                    stage.close()
                    stage.enter_context(link.console.working(f"Timing {device}"))

        stage.enter_context(link.console.working(f"Loading {framework.title}"))
        command = [*link.command("execute"), *program, *arguments]
        result = link.host.run(command, timeout=DEADLINE + 15, on_output=listen)
        said = Result(result.exit_code, _NEWS.sub(b"", result.output)).last_lines
        if result.exit_code and time.monotonic() - began >= DEADLINE:
            raise CloudtrainError(
                f"The benchmark had not finished after {DEADLINE} seconds. See whether something "
                f"else keeps the machine busy, and run `cloudtrain doctor`.{said}"
            )
        if result.exit_code:
            raise CloudtrainError(
                f"The benchmark failed. `cloudtrain doctor` looks for the cause.{said}"
            )
    return news


def words(result: Bench) -> str:
    rows = [("DEVICE", "", "STEPS/S", "VS CPU", "1,000 STEPS")]
    for each in result.devices:
        speed, ratio = f"{each.steps_per_second:7,.1f}", f"{each.ratio_to_cpu:5,.1f}x"
        cost = money_text(each.cost_per_1000_steps, result.currency)
        rows.append((each.device, each.name[:42], speed, ratio, f"{cost:>11}"))
    notes = [f"A small convolutional net in {result.framework}, on {result.machine.name}."]
    if result.price_per_hour:
        price = money_text(result.price_per_hour, result.currency)
        notes.append(f"The cost is that of the whole machine, at {price} an hour.")
    else:
        notes.append("No price is known for this machine.")
    if result.no_gpu:
        notes.append(f"No GPU was timed: {result.no_gpu}.")
    return "\n".join([table(rows), "", *(textwrap.fill(note, 80) for note in notes)])
