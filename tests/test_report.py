"""The report, through the command and in a real browser."""

import math
import os
import random
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from PIL import Image

from cloudtrain import Project
from cloudtrain.basics import encoding
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.records.lineage import Lineage
from cloudtrain.records.notes import Notes
from cloudtrain.records.runs import Run
from tests.client import SAMPLES
from tests.samples.metrics.writing import scalar

HOSTILE = "</title></pre><script>alert(1)</script><img src=x>\"'$body[red]"
START, HOUR = 1_800_000_000, 3600
COMMIT = "0123456789abcdef" * 2


class Page(HTMLParser):
    """Its elements, its words, and the paths of each chart."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.charts = set(), "", {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.text += " "
        assert not {"src", "href"} & set(attributes)
        if "aria-label" in attributes:
            self._chart = self.charts[attributes["aria-label"]] = {}
        if tag == "path":
            self._chart[attributes["class"]] = attributes["d"]

    def handle_data(self, data):
        self.text += data

    def says(self, words):
        return words in " ".join(self.text.split())

    def line(self, title, curve=0):
        numbers = [int(n) for n in re.findall(r"\d+", self.charts[title][f"line c{curve}"])]
        return list(zip(numbers[::2], numbers[1::2], strict=True))


class Training:
    """A project folder as `down` leaves it."""

    def __init__(self, client):
        self.client, self.outputs = client.configure(run="true"), client.outputs
        self.logs = self.outputs / "_cloudtrain/logs"

    def run(self, number, hours=1, notes=None, log="", **fields):
        name, started = f"20270101-00000{number}-abcd", START + number * 10 * HOUR
        fields = {"command": "python train.py", "state": "succeeded"} | fields
        run = Run(name, started=started, ended=started + hours * HOUR, **fields)
        encoding.save_json(self.logs / f"{name}.json", run)
        if notes:
            encoding.save_json(self.logs / f"{name}.notes.json", notes)
        (self.logs / f"{name}.log").write_bytes(log.encode() if isinstance(log, str) else log)
        return run

    def events(self, records, name="events.out.tfevents.1.host"):
        self.client.write(f"outputs/{name}", b"".join(records))

    def report(self, out=None):
        self.file = Path(Project(self.client.folder).report(out).file)
        return Page(self.file.read_text())


@pytest.fixture
def training(client, monkeypatch):
    monkeypatch.setenv("CLOUDTRAIN_HOME", client.env["CLOUDTRAIN_HOME"])
    return Training(client)


@pytest.fixture
def eventful(training):
    """Interrupted, resumed from an earlier step, and then taken over by a new spot machine."""
    chance = random.Random(0)

    def notes(number, hours, **more):
        times = (START + number * 10 * HOUR + 60 * n for n in range(1, hours * 60 + 1))
        use = [(time, 80 + chance.choice([-9, -3, 3, 9])) for time in times]
        versions = {"stack": "tensorflow", "python": "3.12.1", "packages": ["keras==3.16.0"]}
        price = {"price_per_hour": 0.5, "currency": "USD", "gpus": ["Tesla T4"], "gpu_use": use}
        return Notes("g4dn.xlarge", COMMIT, **versions, **price, **more)

    def curves(first, last):
        for step in range(first, last + 1, 10):
            yield scalar("loss", step, 0.2 + 2 * math.exp(-step / 2500) + chance.random() / 9, 1)
            if step % 500 == 0:
                yield scalar("val_loss", step, 0.4 + 2 * math.exp(-step / 2200), 1)
                yield scalar("accuracy", step, 0.95 - math.exp(-step / 2000) / 2, 1)

    training.run(1, 2, notes(1, 2), state="interrupted", step=4500, saved_step=4000)
    takeovers = [(START + 22 * HOUR, 8000)]
    second = notes(2, 4, takeovers=takeovers, edited=True)
    resumed = {"resumed_from": "step-8000.keras", "first_step": 8000, "interruptions": 1}
    training.run(2, 4, second, "\ra\rb\r\x1b[1mdone\n", step=10_000, **resumed)
    training.events(curves(0, 4500))
    training.events(curves(4000, 10_000), "events.out.tfevents.2.host")
    training.client.write("outputs/step-1.keras", (SAMPLES / "untrained.keras").read_bytes())
    training.client.write("outputs/step-2.keras", b"PK\3\4 and no more")
    return training


@pytest.fixture
def hostile(training):
    training.client.configure(name=HOSTILE)
    notes = Notes(HOSTILE, HOSTILE, False, HOSTILE, HOSTILE, [HOSTILE], [HOSTILE], 1, HOSTILE)
    training.run(1, 1, notes, HOSTILE.encode() + b"\xff\n", command=HOSTILE, limit=HOSTILE)
    for folder in ("<img src=x>", "b"):
        records = [scalar(HOSTILE, step, 1, 1) for step in (1, 2)]
        training.events([*records, scalar(f"{HOSTILE}!", 1, 1, 1)], f"{folder}/a.tfevents.1")
    training.client.write("outputs/<img src=x>.keras", b"PK")
    return training


def test_a_stopped_and_resumed_run_through_the_commands(on_local):
    on_local("up")
    on_local("train", "--detach", "--", "--hold")
    on_local.wait_for_log("holding")
    on_local("stop")
    on_local("train", "--resume", "--", "--steps", "6")
    report = on_local.json("report")
    assert Path(report["file"]) == on_local.outputs / "_cloudtrain/report.html"
    page = Page(Path(report["file"]).read_text())
    for words in ("stopped 0 to 4", "succeeded 4 to 6", "step-6.keras 6", "No loss was found"):
        assert page.says(words), page.text
    assert page.says("python trainer.py --steps 6 from run 2")

    on_local("train", "--fresh")
    assert on_local.json("report")["runs"] == 1


def test_curves_marks_cost_and_origin(eventful):
    page = eventful.report()
    loss = page.charts["loss"]
    marks = [loss[f"mark {kind}"] for kind in ("resumed", "interrupted", "takeover")]
    assert marks == ["M400 0V999", "M450 0V999", "M799 0V999"]
    assert loss["line c0"].count("M") == 2
    assert len(page.line("loss", 1)) == 23
    assert set(page.charts) == {"loss", "GPU use, %", "accuracy"}
    for words in (
        "Step 10,000",
        "Time 6 h",
        "Cost $3.00 duration times price",
        "GPU use 80%",
        "1 x Tesla T4 $0.50 $2.00",
        f"{COMMIT} with uncommitted changes from run 2",
        "keras==3.16.0",
        "complete, resumes from here",
        "End of the log done",
    ):
        assert page.says(words), words


def test_an_unknown_cost_stays_unknown(training):
    training.run(1)
    assert training.report().says("Cost unknown")
    training.run(2, 2, Notes(price_per_hour=3, currency="CNY"))
    training.run(3, 1, Notes(price_per_hour=1, currency="USD"))
    assert training.report().says("Cost ¥6.00 + $1.00 and 1 run of unknown cost")


def test_only_this_lineage_counts(training):
    training.run(1, command="older.py")
    second = training.run(2, resumed_from="step-1.keras", first_step=1)
    file = training.outputs / "_cloudtrain/lineage.json"
    Lineage([second.id]).write(file)
    assert training.report().says("older.py")
    Lineage([second.id, training.run(3).id]).write(file)
    training.events([scalar("loss", 1, 1, 1)], "_cloudtrain/set-aside/a/a.tfevents.1")
    page = training.report()
    assert page.says("1 run")
    assert not page.says("older.py")
    assert not page.charts


@pytest.mark.parametrize(
    ("name", "events", "title", "curves"),
    [
        ("keras3-verbose1", True, "epoch_loss", 2),
        ("keras3-verbose1", False, "loss", 2),
        ("keras2-verbose2", False, "mae", 2),
        ("trainer", True, "loss", 2),
        ("trainer", False, "loss", 2),
        ("detection1", True, "loss_1", 1),
        ("detection2", True, "Loss/total_loss", 1),
        ("detection2", False, "Loss/localization_loss", 1),
    ],
)
def test_what_real_frameworks_wrote(training, name, events, title, curves):
    training.run(1, log=(SAMPLES / "metrics" / name / "log").read_bytes())
    if events:
        shutil.copytree(SAMPLES / "metrics" / name / "outputs", training.outputs / "real")
    assert sum(kind.startswith("line") for kind in training.report().charts[title]) == curves


def test_a_resume_is_marked_among_epochs(training):
    training.run(1)
    resumed = training.run(2, resumed_from="a.keras", first_step=6000).started
    training.events(scalar("epoch_loss", n, 1 / (n + 1), resumed + n - 5.5) for n in range(10))
    assert training.report().charts["epoch_loss"]["mark resumed"] == "M599 0V999"


def test_a_lone_validation_curve_says_what_it_is(training):
    training.events(scalar("eval/f1", step, step / 4, 1) for step in (1, 2))
    assert training.report().says("f1 eval 0.5")


def test_thinning_keeps_spikes(training):
    spikes = {7_777: 10, 41_234: 0}
    training.events(scalar("loss", n, spikes.get(n, 5), 1) for n in range(50_001))
    line = training.report().line("loss")
    assert len(line) < 1100
    assert [point for point in line if point[1] != 500] == [(155, 0), (824, 999)]


def test_hundreds_of_tags_stay_small(training):
    chance = random.Random(0)
    tags = [*(f"layer{n}" for n in range(450)), "loss"]
    training.events(scalar(tag, n, chance.random(), 1) for n in range(150) for tag in tags)
    page = training.report()
    assert next(iter(page.charts)) == "loss"
    assert page.says("Some series are left out")
    assert training.file.stat().st_size < 5e6


def test_odd_values_and_damaged_files(training, capsys):
    training.run(1)
    damaged = training.run(2)
    (training.logs / f"{damaged.id}.json").write_text("{")
    series = {
        "loss": [1, 1e-6, math.nan],
        "never": [math.inf] * 2,
        "flat": [0, 0],
        "wide": [-3e38, 3e38],
        "tiny": [1e-44, 2e-44],
    }
    records = [scalar(k, n, v, 1) for k, values in series.items() for n, v in enumerate(values)]
    far = [scalar("far", (1 << 55) + n, 1, 1) for n in (0, 1)]
    training.events([*records, b"garbage" * 999, *far, records[0][:-5]])
    page = training.report()
    assert set(page.charts) == {*series, "far"}
    assert page.says("Loss NaN lowest 1e-06")
    assert page.says("Not a number at step 2")
    assert "is damaged" in capsys.readouterr().err


def test_markup_stays_text(hostile):
    page = hostile.report()
    assert not {"script", "img"} & page.tags
    assert page.text.count(HOSTILE) >= 12


def test_it_overwrites_only_its_own_file(training):
    with pytest.raises(CloudtrainError, match=r"nothing to report.*cloudtrain train"):
        training.report()
    training.run(1)
    mine = training.client.write("mine.html", "mine")
    for out in (mine, training.outputs):
        with pytest.raises(UsageError, match="the name of a new file"):
            training.report(out)
    assert mine.read_text() == "mine"
    out = training.client.folder / "new/a.html"
    training.report(out)
    training.run(2)
    assert training.report(out).says("2 runs")


def chromium(file, *options):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "This test needs `chromium` on PATH: `apt-get install chromium`."
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
    flags += " --disable-background-networking --disable-component-update --hide-scrollbars"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    profile = f"--user-data-dir={file.parent / os.urandom(4).hex()}"
    command = [program, *flags.split(), profile, *options, file.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheme", "background", "loss", "resume"),
    [
        (1, (0xF6, 0xF7, 0xF9), (0x25, 0x63, 0xEB), (0x15, 0x80, 0x3D)),
        (0, (0x0F, 0x13, 0x19), (0x6E, 0xA8, 0xFF), (0x58, 0xCF, 0x85)),
    ],
    ids=["light", "dark"],
)
def test_chromium_draws_it(eventful, tmp_path, scheme, background, loss, resume):
    def spread(colour):
        """How wide and high the pixels of this colour lie in the first chart."""
        places = [(x, y) for x in range(2000) for y in range(440, 900) if pixels[x, y] == colour]
        return [max(side) - min(side) for side in zip(*places, strict=True)]

    eventful.report(tmp_path / "report.html")
    picture = tmp_path / "report.png"
    options = ["--window-size=1000,1600", "--force-device-scale-factor=2"]
    options.append(f"--blink-settings=preferredColorScheme={scheme}")
    chromium(eventful.file, f"--screenshot={picture}", *options)
    pixels = Image.open(picture).convert("RGB").load()
    assert pixels[2, 2] == background
    assert spread(loss)[0] > 1500
    assert spread(resume)[0] < 10 < 300 < spread(resume)[1]


@pytest.mark.slow
def test_chromium_takes_markup_as_text(hostile, tmp_path):
    hostile.report(tmp_path / "report.html")
    page = Page(chromium(hostile.file, "--dump-dom"))
    assert not {"script", "img"} & page.tags
    assert page.text.count(HOSTILE) >= 12
