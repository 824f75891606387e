"""`bench` with real TensorFlow. There is no GPU: a second logical CPU stands in for one."""

import re
import subprocess
from pathlib import Path

import pytest

from cloudtrain import Project
from cloudtrain.errors import CloudtrainError
from cloudtrain.records.results import MachineStatus
from cloudtrain.verbs import bench
from tests import real_detection
from tests.real_frameworks import tensorflow_python

SCRIPTS = Path(__file__).parent.parent / "recipes/scripts"
# To follow TensorFlow's probe.
CPU_AS_GPU = """
import functools
_v1.ConfigProto = functools.partial(_v1.ConfigProto, device_count={"CPU": 2})
gpus = lambda: ["Stand-in"]
_device = lambda gpu: f"/device:CPU:{0 if gpu is None else 1}"
"""


def add_module(client, name, text):
    """To the job's environment."""
    folder = client.remote("python -c 'import site; print(site.getsitepackages()[0])'").strip()
    Path(folder, name).write_text(text)


def test_it_times_the_cpu_and_says_that_there_is_no_gpu(on_ssh, host, new_host):
    on_ssh.configure(python=str(tensorflow_python()))
    on_ssh.use_all([host, new_host()], price="$3.60")("up")
    result = on_ssh.json("bench")
    assert result["machine"]["provider"] == "ssh" and result["price_per_hour"] == 3.6
    (cpu,) = result["devices"]
    assert (cpu["device"], cpu["ratio_to_cpu"]) == ("CPU", 1)
    # At that price a thousand seconds of the one node that is timed cost a dollar.
    assert cpu["cost_per_1000_steps"] == pytest.approx(1 / cpu["steps_per_second"])
    assert "no NVIDIA GPU" in result["no_gpu"] and result["framework"].startswith("TensorFlow 2")


def test_what_it_refuses(on_local, monkeypatch):
    assert "cloudtrain up" in on_local("bench", code=1).err
    on_local.configure(run="sleep 600")("up")
    assert "Set `stack` to `tensorflow`, `pytorch`" in on_local("bench", code=2).err

    add_module(on_local, "tensorflow.py", "import absent_library")
    assert "No module named 'absent_library'" in on_local("bench", code=1).err

    add_module(on_local, "tensorflow.py", "import signal\nsignal.pause()")
    for name in ("HOME", "CLOUDTRAIN_HOME"):
        monkeypatch.setenv(name, on_local.env[name])
    monkeypatch.setattr(bench, "DEADLINE", 1)
    with pytest.raises(CloudtrainError, match="benchmark had not finished"):
        Project(on_local.folder).bench()

    on_local("train", "--detach")
    assert "A job is running" in on_local("bench", code=1).err


def test_a_fraction_of_a_cent_is_shown_within_80_columns():
    name = "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"
    devices = [
        bench.Timing("CPU", "4 vCPUs", 5, 1, 0.029),
        bench.Timing("GPU 10", name, 1500, 300, 0.0000974),
    ]
    machine = MachineStatus("ready", "ssh", "a host")
    text = bench.words(bench.Bench(machine, "TensorFlow 2.22.1", 0.526, "USD", devices, None))
    assert re.search(r"1,500.0 +300.0x +\$0.000097\n", text)
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.slow
def test_each_gpu_is_timed_and_one_that_tensorflow_misses_is_an_error(client, new_host):
    host = new_host(lambda sandbox: sandbox.add_driver(["Tesla T4,7.5,16384\n"]))
    client.with_trainer(python=str(tensorflow_python())).use(host)("up")
    assert "sees no GPU, though the machine has one" in client("bench", code=1).err

    hook = f"import sys; 'gpu' in sys.argv and sys.argv.insert(1, sys.argv.pop(1) + {CPU_AS_GPU!r})"
    add_module(client, "zzz-stand-in.pth", hook)
    done = client("bench")
    assert "Timing CPU" in done.err and "Timing GPU 0" in done.err
    assert re.search(r"\nGPU 0 +Stand-in +[\d.]+ +[\d.]+x +unknown\n", done.out)
    assert "No GPU" not in done.out


@pytest.mark.slow
@pytest.mark.parametrize("version", real_detection.PYTHONS)
def test_every_tensorflow_trains_where_it_claims(version):
    current = version == real_detection.CURRENT
    python = tensorflow_python() if current else real_detection.detection_python(version)

    def run(script, change, *arguments):
        probe = (SCRIPTS / "framework_tensorflow.py").read_text() + change
        command = [python, "-I", SCRIPTS / script, probe, "TensorFlow", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    done = run("bench.py", CPU_AS_GPU, "gpu", "300")
    assert f"TensorFlow {version}" in done.stdout, done.stderr
    assert re.search(r'"device": "GPU 0", "name": "Stand-in", "steps": \d', done.stdout)
    absent = 'gpus = lambda: ["Absent"]\n'
    assert "Training on GPU 0 failed" in run("bench.py", absent, "gpu", "300").stderr
    soft = "plain = _v1.ConfigProto\n_v1.ConfigProto = lambda **_: plain(allow_soft_placement=True)"
    moved = run("bench.py", absent + soft, "gpu", "300").stderr
    assert re.search(r"convolutions ran on .*CPU:0.*not on /device:GPU:0", moved)
    assert run("check_framework.py", "", "cpu", version).returncode == 0
    assert "on GPU 0 failed" in run("check_framework.py", absent, "gpu", "").stderr
