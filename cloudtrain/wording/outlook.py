"""A job's progress in words, and what in it calls for a warning."""

import time

from cloudtrain.basics.words import duration_text, size_text
from cloudtrain.records.results import GpuUse, Progress, Spend
from cloudtrain.spending.money import money_text

_BARS = "▁▂▃▄▅▆▇█"
_ROOM = 64
_IDLE_SECONDS = 60
_LITTLE_ROOM = 10**9


def foresee(progress: Progress, spend: Spend | None) -> None:
    """Fill in when a running job ends, and what it will cost until then."""
    step, total, pace = progress.step, progress.total_steps, progress.seconds_per_step
    if step is not None and total and pace and step <= total:
        progress.seconds_left = (total - step) * pace
        if spend and spend.price_per_hour:
            progress.cost_to_end = progress.seconds_left * spend.price_per_hour / 3600


def warnings(progress: Progress, spend: Spend | None, *, on_gpu: bool) -> dict[str, str]:
    """For a running job, by kind."""
    found, left, free = {}, progress.seconds_left, progress.disk_free
    if on_gpu and (progress.gpu_idle_seconds or 0) >= _IDLE_SECONDS:
        found["gpu"] = (
            f"The GPU has been idle for {duration_text(progress.gpu_idle_seconds or 0)}. The job "
            "may be waiting for data, or training on the CPU: run `cloudtrain doctor`."
        )
    if progress.loss_is_nan:
        found["loss"] = "The loss is NaN or infinite. Stop the job, and try a lower learning rate."
    fills = progress.disk_full_in is not None and progress.disk_full_in < (left or 3600)
    if free is not None and (
        fills or free < max(_LITTLE_ROOM, 2 * (progress.checkpoint_size or 0))
    ):
        rate = f", for about {duration_text(progress.disk_full_in or 0)}" if fills else ""
        found["disk"] = (
            f"The disk is filling: {size_text(free)} is left{rate}. Keep fewer checkpoints."
        )
    if left and spend and spend.seconds_left is not None and spend.seconds_left < left:
        found["limit"] = (
            f"The {spend.next_limit} limit comes in {duration_text(spend.seconds_left)}, but the "
            f"job needs {duration_text(left)}. Extend it with `cloudtrain up --{spend.next_limit}`."
        )
    return found


def rows(progress: Progress, currency: str | None, *, running: bool) -> list[tuple[str, str]]:
    """Those of which something is known."""
    ages = {"checkpoint": progress.checkpoint_age, "backup": progress.backup_age}
    saved = [f"{what} {duration_text(age)} ago" for what, age in ages.items() if age is not None]
    found = [(progress.unit.title(), _step(progress)), ("Loss", _loss(progress))]
    if running:
        found += [("End", _end(progress, currency)), *(("GPU", _gpu(g)) for g in progress.gpus)]
        found += [
            ("Disk", "" if progress.disk_free is None else f"{size_text(progress.disk_free)} free")
        ]
    return [(head, text) for head, text in [*found, ("Saved", ", ".join(saved))] if text]


def lines(progress: Progress, currency: str | None) -> list[str]:
    """The same in fewer, to stand between those of the log."""
    packed: list[str] = []
    for head, text in rows(progress, currency, running=True):
        part = f"{head if head == 'GPU' else head.lower()} {text}"
        if packed and len(packed[-1]) + len(part) <= _ROOM:
            packed[-1] += f" | {part}"
        else:
            packed.append(part)
    return packed


def _step(progress: Progress) -> str:
    step, total, pace = progress.step, progress.total_steps, progress.seconds_per_step
    if step is None:
        return ""
    text = (
        f"{step:,} of {total:,} ({100 * step // total}%)"
        if total and step <= total
        else f"{step:,}"
    )
    return f"{text}, {pace:.3g} s each" if pace else text


def _loss(progress: Progress) -> str:
    values = progress.losses
    now = "NaN" if progress.loss_is_nan else "" if progress.loss is None else f"{progress.loss:.4g}"
    if len(values) < 2 or not now:
        return now
    low, span = min(values), max(values) - min(values) or 1
    return f"{now} " + "".join(_BARS[round((value - low) / span * 7)] for value in values)


def _end(progress: Progress, currency: str | None) -> str:
    if progress.seconds_left is None:
        return ""
    form = "%H:%M" if progress.seconds_left < 20 * 3600 else "%b %d %H:%M"
    clock = time.strftime(form, time.localtime(time.time() + min(progress.seconds_left, 10**9)))
    cost = (
        ""
        if progress.cost_to_end is None
        else f", for {money_text(progress.cost_to_end, currency)} more"
    )
    return f"in {duration_text(progress.seconds_left)}, at {clock}{cost}"


def _gpu(gpu: GpuUse) -> str:
    use = "use unknown" if gpu.percent is None else f"{gpu.percent}% busy"
    if gpu.memory_used is None or not gpu.memory_total:
        return f"{gpu.name}: {use}"
    return f"{gpu.name}: {use}, {gpu.memory_used / 2**30:.1f} of {gpu.memory_total / 2**30:.0f} GiB"
