"""How busy the job's GPUs are, as nvidia-smi tells it."""

import subprocess

from cloudtrain.records.results import GpuUse

_QUERY = "--query-gpu=index,name,utilization.gpu,memory.used,memory.total"
_SECONDS = 10


def sample(env: dict[str, str]) -> list[GpuUse]:
    """Empty if it is missing, fails or hangs."""
    command = ["nvidia-smi", _QUERY, "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, env=env, capture_output=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = [line.split(", ") for line in done.stdout.decode(errors="replace").splitlines()]
    rows = [row for row in rows if len(row) == 5 and row[0].isdecimal()]
    visible = env.get("CUDA_VISIBLE_DEVICES", "").replace(" ", "").split(",")
    return [
        GpuUse(name, _number(percent, 1), _number(used, 1 << 20), _number(total, 1 << 20))
        for _, name, percent, used, total in [row for row in rows if row[0] in visible] or rows
    ]


def _number(text: str, unit: int) -> int | None:
    # Any field may read [N/A].
    return int(text) * unit if text.strip().isdecimal() else None
