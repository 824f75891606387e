"""Step and loss, from what the real frameworks wrote and from what a job may do to those files."""

import math
import os
import random
import shutil
import time
import tracemalloc

import pytest

from cloudtrain.metrics import Watcher, last_logged_step
from cloudtrain.records.logs import LogFiles
from cloudtrain.records.results import Progress
from tests.client import SAMPLES
from tests.samples.metrics.writing import framed, scalar

REAL = SAMPLES / "metrics"
EVENTS = "events.out.tfevents.1.host"
# Each one's last step, its loss there, the total, and whether it tells the pace.
SAMPLE_LOGS = [
    ("template", 1000, 0.0025, 1000, False),
    ("keras3-verbose1", 36, 0.716, 36, True),
    ("keras3-verbose2", 36, 0.716, 36, True),
    ("keras2-verbose1", 36, 0.7139, 36, True),
    ("keras2-verbose2", 36, 0.7139, 36, True),
    ("detection2", 110, 0.305981, 110, True),
    ("detection1", 101, 0.49785125, 110, True),
    ("trainer", 40, 0.1162, 40, True),
]
SAMPLE_EVENTS = [
    (name, 3, loss, "epoch") if name.endswith("verbose1") else (name, step, loss, "step")
    for name, step, loss, *_ in SAMPLE_LOGS
]


class Job:
    def __init__(self, folder, since=0):
        self.outputs = folder / "outputs"
        self.outputs.mkdir(parents=True, exist_ok=True)
        self.log = LogFiles(folder, "run")
        self.watcher = Watcher(self.outputs, self.log, since)

    def print(self, text):
        with self.log.file(0).open("ab") as log:
            log.write(text.encode() if isinstance(text, str) else text)
        return self

    def write(self, records, name=EVENTS):
        (file := self.outputs / name).parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as events:
            events.writelines(records)
        return self

    def replay(self, name, log=True, events=True):
        if events:
            shutil.copytree(REAL / name / "outputs", self.outputs, dirs_exist_ok=True)
        return self.print((REAL / name / "log").read_bytes() if log else "")

    def poll(self):
        return self.watcher.poll(5)

    def catch_up(self, step):
        """The reading that reached `step`, in a few short polls."""
        for _ in range(8):
            began = time.thread_time()
            reading = self.watcher.poll(0.05)
            assert time.thread_time() - began < 0.15
            if reading.step == step:
                return reading
        pytest.fail(f"stuck at {reading}")


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def losses(steps, tag="loss", start=1000):
    return (scalar(tag, step, 1 / step, start + step / 2) for step in steps)


@pytest.mark.parametrize(("name", "step", "loss", "total", "pace"), SAMPLE_LOGS)
def test_real_logs(job, name, step, loss, total, pace):
    reading = job.replay(name, events=False).poll()
    assert (reading.step, reading.loss, reading.total_steps) == (step, loss, total)
    assert reading.losses[-1] == loss
    assert bool(reading.seconds_per_step) == pace
    assert 0.01 < (reading.seconds_per_step or 1) < 2


@pytest.mark.parametrize(("name", "step", "loss", "total", "pace"), SAMPLE_LOGS)
def test_real_logs_in_small_pieces(job, name, step, loss, total, pace):
    log = (REAL / name / "log").read_bytes()
    readings = [job.print(log[at : at + 61]).poll() for at in range(0, len(log), 61)]
    steps = [reading.step for reading in readings if reading.step is not None]
    assert steps == sorted(steps)
    assert (steps[-1], readings[-1].loss, readings[-1].total_steps) == (step, loss, total)


@pytest.mark.parametrize(("name", "step", "loss", "unit"), SAMPLE_EVENTS)
def test_real_events(job, name, step, loss, unit):
    reading = job.replay(name, log=False).poll()
    assert (reading.step, reading.unit) == (step, unit)
    assert reading.loss == pytest.approx(loss, abs=1e-4)
    assert reading.total_steps is None
    assert reading.seconds_per_step > 0


@pytest.mark.parametrize(("name", "step", "loss", "total", "pace"), SAMPLE_LOGS)
def test_real_events_get_their_total_from_the_log(job, name, step, loss, total, pace):
    reading = job.replay(name).poll()
    assert (reading.step, reading.total_steps, reading.unit) == (step, total, "step")
    assert reading.loss == pytest.approx(loss, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("step 7 loss 0.25\n", (7, 0.25, None)),
        ("Step 7/50 | lr: 1e-3 | val_loss: 9 | loss: 2.5e-1\n", (7, 0.25, 50)),
        ("step 7 loss 0.25\nstep 8 loss 0.", (7, 0.25, None)),
        ("Training to step 5\nstep 7 loss 0.25\n", (7, 0.25, None)),
        ("INFO:tensorflow:global step 7: loss = 0.25 (0.5 sec/step)\n", (7, 0.25, None)),
        (
            "INFO:tensorflow:Maybe overwriting train_steps: 900\n"
            "I0101 10:00:00.1 1 model_lib_v2.py:707] Step 100 per-step time 0.5s loss=0.25\n",
            (100, 0.25, 900),
        ),
        ("Epoch 1/9\n\r      7/Unknown - 1s 5ms/step - loss: 0.25\r", (7, 0.25, None)),
        ("{'loss': 0.25, 'learning_rate': 5e-05, 'epoch': 1.0}\n", (None, 0.25, None)),
        ("\r 50%|#####     | 5/10 [00:01<00:01,  5.00it/s]\n", (None, None, None)),
        ("Step 1/4: downloading\nstep 2 loss 0.25\n", (2, 0.25, None)),
        ("the next step 5 is <b>[red]near[/red]</b>\n", (None, None, None)),
    ],
)
def test_log_lines(job, text, expected):
    reading = job.print(text).poll()
    assert (reading.step, reading.loss, reading.total_steps) == expected


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_loss_that_is_no_number(tmp_path, bad):
    logged = Job(tmp_path / "a").print(f"step 1 loss 1\nstep 2 loss {bad}\n")
    written = Job(tmp_path / "b").write([*losses([1]), scalar("loss", 2, bad, 2000)])
    for reading in (logged.poll(), written.poll()):
        assert (reading.step, reading.loss, reading.loss_is_nan) == (2, None, True)
        assert reading.losses == [1]


def test_it_follows_a_file_that_grows_byte_by_byte(job):
    steps = [job.write([bytes([byte])]).poll().step for byte in b"".join(losses([1, 2, 4]))]
    assert list(dict.fromkeys(steps)) == [None, 1, 2, 4]
    assert job.poll() == Progress(4, loss=0.25, losses=[1, 0.5, 0.25], seconds_per_step=0.5)


def test_training_loss_wins_over_validation_loss(job):
    job.write(losses([16]), f"validation/{EVENTS}").write(losses([16], "val_loss"))
    assert job.poll().step == 16
    assert job.print("step 2 loss 3\n").poll().loss == 3
    assert job.write(losses([4], "Loss/train")).poll().loss == 0.25


def test_a_log_that_is_ahead_of_the_events_wins(job):
    reading = job.write(losses([1, 2])).print("step 500/900 loss 3\n").poll()
    assert (reading.step, reading.total_steps, reading.loss) == (500, 900, 3)


def test_earlier_runs_and_what_was_set_aside_are_not_this_run(tmp_path):
    job = Job(tmp_path, since=(now := time.time()))
    job.write(losses([900])).write(losses([800], start=now), f"_cloudtrain/set-aside/{EVENTS}")
    assert job.poll() == Progress()
    assert job.write(losses([4], start=now)).poll().losses == [0.25]


def test_files_that_shrink_or_vanish(job):
    assert job.write(losses([1, 2, 3])).print("step 1 loss 5\n").poll().step == 3
    os.truncate(job.outputs / EVENTS, 20)
    assert job.poll().loss == 5
    shutil.rmtree(job.outputs)
    os.truncate(job.log.file(0), 0)
    assert job.poll() == Progress()


def test_garbage_and_huge_records_are_passed_over(job):
    noise = random.Random(0).randbytes(300_000)
    os.mkfifo(job.outputs / f"{EVENTS}.pipe")
    assert job.write([noise, framed(noise), framed(b"loss")]).print(noise).poll() == Progress()
    damaged = scalar("loss", 9, 1, 2000).replace(b"\x10\x09", b"\x10\x08")
    job.write([*losses([1]), framed(bytes(20 << 20)), *losses([2]), damaged])
    assert job.poll().step == 2


def test_a_million_steps_of_events(job):
    # Each step is there a thousand times, which is quicker to write.
    job.write(record * 1000 for record in losses(range(1000, 1_000_001, 1000)))
    reading = job.write(losses([1_000_001])).catch_up(1_000_001)
    assert 30 <= len(reading.losses) <= 40
    assert reading.losses[0] == pytest.approx(1e-3)
    assert 4e5 < 1 / reading.losses[len(reading.losses) // 2] < 6e5
    assert reading.seconds_per_step == pytest.approx(0.5)


def test_a_million_steps_of_log(job):
    job.print("Training to step 2000000\n")
    job.print("".join(f"step {step} loss {step}\n" for step in range(1, 1_000_001)))
    reading = job.catch_up(1_000_000)
    assert (reading.losses[0], reading.loss, reading.total_steps) == (1, 1e6, 2_000_000)
    assert 4e5 < reading.losses[len(reading.losses) // 2] < 6e5


def test_an_epoch_that_began_long_ago(job):
    for epoch in (1, 2, 3):
        job.print(f"Epoch {epoch}/5\n")
        job.print("".join(f"\r{n}/50000 [=>.] - ETA: 9s - loss: 0.5" for n in range(1, 50_001)))
        job.print("\n")
    assert job.catch_up(150_000).total_steps == 250_000


def test_memory_stays_flat(job):
    job.print(bytes(30 << 20)).print("\n")
    tracemalloc.start()
    try:
        for first in range(1, 6000, 300):
            job.write(losses(range(first, first + 300))).poll()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert job.poll().step == 6000
    assert kept < 200_000
    assert peak < 6 << 20


def test_an_event_file_is_found_among_many_others(job):
    for number in range(3000):
        (job.outputs / f"sample-{number}").mkdir()
    job.write(losses([7]), f"sample-1500/a/b/{EVENTS}")
    assert any(job.watcher.poll(0.05).step == 7 for _ in range(100))


def test_the_last_logged_step_is_near_the_end(job):
    assert last_logged_step(job.log) is None
    job.print("step 5 loss 1\nINFO:tensorflow:Step 9 per-step time 0.5s\n[node 1] step 10\nstep 1")
    assert last_logged_step(job.log) == 9
    assert last_logged_step(job.print("x" * 70_000).log) is None


@pytest.mark.parametrize("name", ["keras3-verbose1", "lightning"])
def test_a_bars_count_is_not_the_last_logged_step(job, name):
    assert last_logged_step(job.replay(name, events=False).log) is None


def test_lightnings_bar_counts_batches_until_its_table_tells_the_steps(job):
    bar = job.replay("lightning", events=False).poll()
    assert (bar.step, bar.loss) == (24, 0.114)
    assert bar.seconds_per_step > 0
    table = job.replay("lightning", log=False).poll()
    assert (table.step, table.loss) == (11, pytest.approx(0.11397446))
    assert len(table.losses) == 6


def test_a_table_in_pieces_and_then_with_another_column(job):
    assert job.write([b"epoch,step,val_loss\r\n0,4,2.5\r\n0,9,1"], "metrics.csv").poll().loss == 2.5
    assert job.write([b".5\r\n0,x,\xff\r\n"], "metrics.csv").poll().losses == [2.5, 1.5]
    (job.outputs / "metrics.csv").write_text("step,train_loss,val_loss\n4,,2.5\n9,,1.5\n12,nan,\n")
    assert (job.poll().step, job.poll().loss_is_nan) == (12, True)


def test_a_long_table_is_sampled_up_to_its_last_row(job):
    rows = (b"%d,%f\n" % (step, 1 - step / 1e6) for step in range(300_001))
    reading = job.write([b"step,loss\n", *rows], "metrics.csv").poll()
    assert (reading.step, reading.losses[0], reading.loss) == (300_000, 1, 0.7)


def test_a_table_without_steps_or_losses_says_nothing(job):
    job.write([b"model,loss\nsmall,0.5\n"], "metrics.csv")
    assert job.write([b"step,accuracy\n1,0.5\n"], "a/metrics.csv").poll() == Progress()
