"""`doctor`. No GPU is involved: the driver is a stand-in, and so is the framework unless `slow`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from cloudtrain.doctor.computer import read_adapters
from cloudtrain.doctor.hardware import describe
from cloudtrain.recipes.probe import Facts
from tests import tools
from tests.client import snapshot
from tests.on_aws import on
from tests.real_frameworks import framework_python, tensorflow_python
from tests.rig.sandbox import STANDINS

POLICY = Path(__file__).parent.parent / "docs/iam-policy.json"
CUDA_12 = ["cudart.so.12", "cublas.so.12", "cufft.so.11", "cusolver.so.11", "cusparse.so.12"]
T4 = "Tesla T4, 595.58.03, 0x1EB810DE, 7.5"
TENSORFLOW = """
import sys
from unittest.mock import MagicMock
tf = sys.modules["tensorflow"] = MagicMock(__version__={version!r})
tf.errors.OpError = OSError
tf.config.experimental.list_physical_devices.return_value = ["GPU"] * {gpus}
"""
# Any of the other three, with no GPU to be seen.
OTHER = """
import sys
from unittest.mock import MagicMock
sham = MagicMock(__version__={version!r})
sham.cuda.device_count.return_value = sham.device.cuda.device_count.return_value = {gpus}
sham.nn.functional.conv2d.side_effect = RuntimeError("CUDA error: no kernel image is available")
for end, part in (("", sham), (".nn", sham.nn), (".numpy", sham.numpy)):
    sys.modules[__name__ + end] = part
"""
NUMPY = """
import os, sys
from unittest.mock import MagicMock
sys.modules["numpy"] = MagicMock(allclose=lambda *_: "BROKEN_GPU" not in os.environ)
"""


class Report:
    def __init__(self, client, code):
        self.all = client.json("doctor", code=code)
        assert self.all["ok"] == (code == 0)
        assert all(c["fix"] for c in self.all["checks"] if c["state"] in ("failed", "warning"))

    def __call__(self, name, state):
        """What the checks of that name and state found, and their fixes."""
        found = [c for c in self.all["checks"] if (c["name"], c["state"]) == (name, state)]
        assert found, json.dumps(self.all, indent=1)
        return " ".join(f"{c['found']} {c['fix'] or ''}" for c in found)


class Computer:
    """A folder with no project, and an active Python that is not cloudtrain's."""

    def __init__(self, client, folder):
        self.client, self.bin, self.lib = client, folder / "bin", folder / "shared"
        venv = [sys.executable, "-m", "venv", "--without-pip", folder]
        subprocess.run(venv, check=True)
        (self.packages,) = folder.glob("lib/python*/site-packages")
        client.env |= {"PATH": f"{self.bin}:/usr/bin:/bin", "LD_LIBRARY_PATH": str(self.lib)}
        client.env.pop("CUDA_VISIBLE_DEVICES", None)

    def smi(self, script):
        (self.bin / "nvidia-smi").write_text(f"#!/bin/bash\n{script}\n")
        (self.bin / "nvidia-smi").chmod(0o755)

    def gpu(self, card=T4, memory="0, 16384"):
        self.smi(f"[[ $* == *memory* ]] && echo '{memory}' || echo '{card}'")
        self.libraries(self.lib, "cuda.so.1")

    def libraries(self, folder, *names):
        folder.mkdir(parents=True, exist_ok=True)
        built = tools.library(STANDINS / "libcuda.c", "libcuda.so.1") / "libcuda.so.1"
        for name in names:
            shutil.copy(built, folder / f"lib{name}")

    def tensorflow(self, version="2.22.1", wheel="tensorflow", gpus=0, cuda=True, code=None):
        (self.packages / f"{wheel}-{version}.dist-info").mkdir()
        (inner := self.packages / "tensorflow/python/platform").mkdir(parents=True)
        (inner / "build_info.py").write_text(f"build_info = {{'is_cuda_build': {cuda}}}")
        source = code or TENSORFLOW.format(version=version, gpus=gpus)
        (self.packages / "tensorflow/__init__.py").write_text(source)
        (self.packages / "numpy.py").write_text(NUMPY)

    def other(self, module, wheels, build="", gpus=0):
        for wheel in wheels.split():
            (self.packages / f"{wheel}.dist-info").mkdir()
        (folder := self.packages / module).mkdir()
        version = wheels.split()[0].partition("-")[2]
        (folder / "__init__.py").write_text(OTHER.format(version=version, gpus=gpus))
        (folder / "version.py").write_text(build)
        (self.packages / "numpy.py").write_text(NUMPY)

    def __call__(self, code):
        return Report(self.client, code)


@pytest.fixture
def computer(client, tmp_path):
    return Computer(client, tmp_path / "active")


# Outside a project


def test_no_gpu_and_no_framework_are_findings_and_nothing_is_written(computer, client):
    report = computer(0)
    assert str(computer.bin) in report("Python", "ok")
    assert "no TensorFlow, PyTorch, JAX or Paddle" in report("framework", "warning")
    assert not Path(client.env["CLOUDTRAIN_HOME"]).exists() and not snapshot(client.folder)


@pytest.mark.parametrize(
    ("wheel", "system", "arch", "advice"),
    [
        ("tensorflow_cpu", "linux", "x86_64", "pip uninstall tensorflow-cpu"),
        ("tensorflow", "linux", "aarch64", "aarch64 wheel"),
        ("tensorflow", "win32", "AMD64", "WSL2"),
        ("tensorflow", "darwin", "arm64", "tensorflow-metal"),
    ],
)
def test_a_cpu_only_wheel(computer, wheel, system, arch, advice):
    computer.gpu()
    computer.tensorflow(wheel=wheel, cuda=False)
    (computer.packages / "elsewhere.pth").write_text(
        "import sys, ctypes, platform, unittest.mock; "
        f"sys.platform = {system!r}; platform.machine = lambda: {arch!r}"
    )
    said = computer(1)("TensorFlow", "failed")
    assert "CPU-only" in said and advice in said


@pytest.mark.parametrize(
    ("module", "wheels", "build", "name", "said"),
    [
        ("torch", "torch-2.14.1+cpu", "cuda: Optional[str] = None", "PyTorch", "uninstall torch"),
        ("torch", "torch-2.14.1", "cuda: Optional[str] = '13.0'", "versions", "PyTorch 2.10, on"),
        ("jax", "jax-0.10.2 jaxlib-0.10.2", "", "JAX", '"jax[cuda12]==0.10.2"'),
        ("jax", "jax-0.10.2 jaxlib-0.10.2 jax_cuda12_plugin-0.9.2", "", "JAX", "plugin is 0.9.2"),
        ("jax", "jax-0.9.2 jaxlib-0.9.2 jax_cuda12_plugin-0.9.2", "", "computes", "Unset JAX_PLAT"),
        ("paddle", "paddlepaddle-3.3.1", "cuda_version = 'False'", "Paddle", "`paddlepaddle-gpu`"),
    ],
)
def test_the_other_frameworks_ways_to_the_cpu(computer, client, module, wheels, build, name, said):
    computer.gpu("Tesla T4, 535.1, 0x1EB810DE, 7.5")
    computer.other(module, wheels, build)
    client.env["JAX_PLATFORMS"] = "cpu"
    report = computer(1)
    assert said in report(name, "failed") and "uses the CPU" in report("computes", "failed")
    assert "tensorflow" not in json.dumps(report.all["checks"][-5:]).lower()


def test_each_framework_is_examined_and_a_gpu_without_code_is_named(computer):
    computer.gpu("Tesla P100, 580.1, 0x15F810DE, 6.0")
    computer.tensorflow(gpus=1)
    computer.other("torch", "torch-2.14.1", "cuda = '13.0'", gpus=1)
    report = computer(1)
    assert "in TensorFlow" in report("computes", "ok")
    assert "PyTorch has no code for the GPU" in report("computes", "failed")
    assert "(Pascal) Install PyTorch 2.7" in report("versions", "failed")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wheel", "name", "said"),
    [
        ("torch==2.14.1", "versions", "PyTorch 2.14.1 needs 580"),
        ("jax==0.10.2", "JAX", "no CUDA plugin"),
        ("paddlepaddle==3.3.1", "Paddle", "built without CUDA"),
    ],
)
def test_the_other_real_frameworks_beside_a_gpu(computer, client, wheel, name, said):
    computer.gpu("Tesla T4, 535.1, 0x1EB810DE, 7.5")
    python = framework_python(wheel, "numpy", "setuptools")
    client.env["PATH"] = f"{python.parent}:{client.env['PATH']}"
    report = computer(1)
    assert said in report(name, "failed") and "uses the CPU" in report("computes", "failed")


def test_libraries_that_are_missing_and_those_that_are_not_found(computer):
    computer.gpu()
    computer.tensorflow()
    computer.libraries(computer.lib, *CUDA_12[:-1], "cudnn.so.8")
    computer.libraries(hidden := computer.packages / "nvidia/cusparse/lib", CUDA_12[-1])
    report = computer(1)
    assert "missing: libcudnn.so.9 (there is only libcudnn.so.8)" in report("cuDNN", "failed")
    assert f'LD_LIBRARY_PATH="{hidden}:' in report("CUDA", "failed")
    assert "libcublas" not in report("CUDA", "failed")
    assert "above: CUDA, cuDNN" in report("computes", "failed")

    # As the real wheel finds those of NVIDIA's.
    framework = computer.packages / "tensorflow/libtensorflow_framework.so.2"
    link = [tools.program("gcc"), "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN/../nvidia/cusparse/lib"]
    subprocess.run([*link, "-o", framework, STANDINS / "libcuda.c"], check=True)
    assert computer(1)("CUDA", "ok").strip() == "12"


@pytest.mark.parametrize(
    ("card", "said"),
    [
        ("Tesla T4, 470.256.02, 0x1EB810DE", "driver 470 is too old"),
        ("Tesla K80, 470.256.02, 0x102D10DE", "not built for this GPU (Kepler)"),
    ],
)
def test_a_driver_or_gpu_that_is_too_old(computer, card, said):
    computer.gpu(card)
    computer.tensorflow()
    found = computer(1)("versions", "failed")
    assert said in found and "TensorFlow 2.14" in found


@pytest.mark.parametrize("value", ["", "-1", "1"])
def test_a_hidden_gpu(computer, client, value):
    computer.gpu()
    client.env["CUDA_VISIBLE_DEVICES"] = value
    assert f'CUDA_VISIBLE_DEVICES="{value}" hides' in computer(1)("visible", "failed")


def test_the_convolution_decides_unless_the_gpu_is_taken(computer, client):
    computer.gpu()
    computer.tensorflow(gpus=1)
    client.write("tensorflow.py", "raise SystemExit(1)")  # not what is installed
    assert "1 GPU in TensorFlow" in computer(0)("computes", "ok")
    client.env["BROKEN_GPU"] = "1"
    assert "wrong result" in computer(1)("computes", "failed")
    computer.gpu(memory="15900, 16384")
    assert "another program" in computer(0)("computes", "skipped")


def test_a_tensorflow_that_crashes_hides_nothing(computer):
    computer.gpu()
    computer.tensorflow(code="import os; os.kill(os.getpid(), 4)")
    report = computer(1)
    assert "AVX" in report("TensorFlow", "failed") and "libcudnn" in report("cuDNN", "failed")


def test_fields_that_nvidia_smi_lacks_are_unknown_with_no_bash_too(computer, client):
    computer.gpu("Tesla T4, [N/A], [N/A], [N/A]", memory="[N/A], [N/A]")
    with_bash = computer(0)
    assert "architecture unknown" in with_bash("GPU", "ok")
    assert "unknown" in with_bash("driver", "ok") and "driver" in with_bash("computes", "ok")
    client.env["PATH"] = str(computer.bin)
    assert computer(0)("GPU", "ok") == with_bash("GPU", "ok")


@pytest.mark.slow
@pytest.mark.parametrize("bash", [True, False])
def test_an_nvidia_smi_that_hangs(computer, client, bash):
    computer.gpu()
    computer.smi("exec /bin/sleep 600")
    client.env["PATH"] = client.env["PATH"] if bash else str(computer.bin)
    report = computer(0)
    assert "did not answer" in report("driver", "warning") and report("computes", "ok")


@pytest.mark.parametrize(
    ("listing", "said"),
    [
        (r"PCI\VEN_10DE&DEV_2684&SUBSYS_889D1043&REV_A1\4&1", "an NVIDIA card (Ada)"),
        (r"PCI\VEN_1002&DEV_744C&SUBSYS_0E3B1002&REV_C8\6&2", "only an AMD GPU"),
        ("  Chipset Model: Apple M2\n  Vendor: Apple (0x106b)\n", "only an Apple GPU"),
        ("", "no NVIDIA GPU"),
    ],
)
def test_the_adapters_of_windows_and_macos(listing, said):
    read_adapters(facts := Facts("here"), listing)
    assert describe(facts).startswith(said)


@pytest.mark.slow
def test_a_real_tensorflow_without_its_libraries(computer, client):
    computer.gpu()
    client.env["PATH"] = f"{tensorflow_python().parent}:{client.env['PATH']}"
    report = computer(1)
    assert "built for CUDA" in report("TensorFlow", "ok")
    assert "missing: libcudnn.so.9" in report("cuDNN", "failed")
    assert "uses the CPU" in report("computes", "failed")


@pytest.mark.slow
def test_a_real_cpu_wheel(computer, client, cleanup):
    computer.gpu()
    install = [find_uv_bin(), "pip", "install", "-q", "-p", computer.bin / "python"]
    subprocess.run([*install, "tensorflow-cpu"], check=True, env=client.env)
    assert "pip uninstall tensorflow-cpu" in computer(1)("TensorFlow", "failed")


# The project and its machine


def test_each_mistake_of_a_project_is_found_at_once(client, web, tmp_path):
    data = {"a": f"{web.url}/gone.tar", "b": str(tmp_path / "nowhere")}
    client.configure(run="python gone.py", secrets=["NOT_SET"], data=data)
    client.env["CLOUDTRAIN_HOME"] = str(client.write("a file"))
    before, report = snapshot(client.folder), Report(client, 1)
    assert "no file gone.py" in report("config", "failed")
    assert "NOT_SET" in report("secrets", "failed")
    assert "gone.tar" in report("data", "failed") and "nowhere" in report("data", "failed")
    assert "CLOUDTRAIN_HOME" in report("state folder", "failed")
    assert report("GPU", "ok") and snapshot(client.folder) == before


def test_a_broken_pipeline_and_a_broken_config(client):
    client.write("pipeline.config", "model { ssd { } }")
    run = "python -m trainer --pipeline_config_path=pipeline.config"
    client.configure(run=run, stack="object-detection")
    assert "num_classes" in Report(client, 1)("pipeline", "failed")
    client.write("cloudtrain.yaml", "run: [")
    report = Report(client, 1)
    assert "not valid YAML" in report("config", "failed") and report("login", "skipped")


def test_users_text_stays_text(client):
    client.configure(run="true", data={"[red]a\x1b[2J": "/nowhere"})
    text = client("doctor", code=1).out
    assert "[red]a" in text and "\x1b" not in text
    assert "1 check failed (data)" in text.splitlines()[-1]


def test_a_link_to_data_does_not_stand_for_its_source(client, tmp_path):
    client.with_trainer(data={"photos": str(tmp_path / "moved")})
    (client.folder / "photos").symlink_to(tmp_path)
    assert "there is no" in Report(client, 1)("data", "failed")


def test_each_node_must_let_us_in(client, new_host):
    hosts = [new_host(), new_host()]
    client.with_trainer().use_all(hosts)
    report = Report(client, 0)
    assert report("node 1", "ok") and "first node alone" in report("nodes", "skipped")
    hosts[1].stop()
    assert "machine is on" in Report(client, 1)("node 1", "failed")


def test_a_host_before_up_gets_nothing(client, new_host):
    host = new_host(lambda sandbox: sandbox.add_driver(["Tesla T4,7.5,16384\n"]))
    client.with_trainer(stack="tensorflow").use(host)
    report = Report(client, 0)
    assert "Tesla T4 (Turing" in report("GPU", "ok") and "595" in report("driver", "ok")
    assert "with CUDA 12.9" in report("software", "skipped") and report("computes", "ok")
    assert "3 files" in report("upload", "ok")
    assert not (host.home / "cloudtrain").exists() and not (client.folder / ".cloudtrain").exists()

    client.configure(stack="tensorflow==2.14.1", env={"BROKEN_GPU": "1"}).use(host, dir="/proc")
    report = Report(client, 1)
    assert "machine.dir" in report("folder", "failed")
    assert "wrong result" in report("computes", "failed")
    host.stop()
    assert "machine is on" in Report(client, 1)("login", "failed")


@pytest.mark.parametrize(
    ("card", "name", "said"),
    [((0x1002, 0x744C), "GPU", "only an AMD GPU"), ((0x10DE, 0x1EB8), "driver", "driver 580")],
)
def test_a_card_that_is_not_nvidias_or_has_no_driver(client, new_host, card, name, said):
    host = new_host(lambda sandbox: sandbox.add_pci_gpu(*card))
    assert said in Report(client.with_trainer().use(host, gpu="any"), 1)(name, "failed")


@pytest.mark.slow
def test_a_running_job_keeps_its_gpu(client, new_host):
    host = new_host(lambda sandbox: sandbox.add_driver(["Tesla T4,7.5,16384\n"]))
    client.use(host).configure(run="sleep 600")("up")
    assert "came out right" in Report(client, 0)("computes", "ok")
    client("train", "--detach")
    # This would fail a convolution, if one were run.
    client.configure(env={"BROKEN_GPU": "1"})
    assert "a job is running" in Report(client, 0)("computes", "skipped")
    assert client.json("status")["run"]["state"] == "running"
    client("stop", "--grace", "0")
    assert "wrong result" in Report(client, 1)("computes", "failed")


# The account


def test_the_documented_policy_is_enough_and_nothing_is_made(on_aws, rig):
    on_aws.env.update(rig.enforce_policy(POLICY.read_text()))
    report = Report(on(on_aws, gpu="T4", spot=True), 0)
    assert "spot g4dn" in report("GPU offered", "ok") and "Spot" in report("quota", "ok")
    assert report("permissions", "ok") and "ec2:" not in report("permissions", "skipped")
    assert "the bucket, the role" in report("permissions", "skipped")
    assert not [call for call in rig.calls if call.changes] and rig.leftovers() == []


def test_a_missing_permission_and_a_quota_of_zero(on_aws, rig):
    policy = POLICY.read_text().replace(', "ec2:RunInstances"]', "]")
    on_aws.env.update(rig.enforce_policy(policy))
    rig.set_quota("L-DB2E81BA", 0)
    report = Report(on(on_aws, gpu="Tesla T4", nodes=2), 1)
    assert "2 x g4dn.xlarge in" in report("GPU offered", "ok")
    assert report("permissions", "failed").startswith("denied: ec2:RunInstances Attach")
    assert "need 8" in report("quota", "failed") and "L-DB2E81BA" in report("quota", "failed")


def test_no_credentials_and_a_pulumi_that_up_would_pass_over(client, tmp_path):
    (tmp_path / "pulumi").write_text("#!/bin/sh\necho v3.99.0\n")
    (tmp_path / "pulumi").chmod(0o755)
    client.env["PATH"] = f"{tmp_path}:{client.env['PATH']}"
    client.with_trainer(machine={"provider": "aws", "regions": ["us-east-1"]})
    report = Report(client, 1)
    assert "AWS_PROFILE" in report("credentials", "failed") and report("quota", "skipped")
    assert "ssh_cidr" in report("address", "failed") and report("upload", "ok")
    assert "3.99.0 on PATH is too old" in report("Pulumi", "ok")


@pytest.mark.slow
def test_a_gpu_that_is_not_offered_and_a_quota_that_is_not_told(on_aws, rig):
    assert "gpu: T4" in Report(on(on_aws, gpu="K80"), 1)("GPU offered", "failed")
    rig.fail("GetServiceQuota", "AccessDeniedException")
    rig.delete_default_vpc()
    report = Report(on(on_aws, gpu="T4"), 0)
    assert "would not tell" in report("quota", "warning") and report("permissions", "warning")
    assert rig.leftovers() == []


@pytest.mark.slow
def test_a_rented_machine_is_neither_started_nor_opened(on_aws, rig, tmp_path):
    rig.set_quota("L-DB2E81BA", 4)
    on(on_aws, instance_type="g4dn.xlarge")("up", "--yes")
    start = len(rig.calls)
    report = Report(on_aws, 0)
    assert report("quota", "ok") and report("computes", "ok")
    rig.client_address = "203.0.113.9"
    assert "new address" in Report(on_aws, 0)("login", "warning")
    assert not [c for c in rig.calls[start:] if c.changes and c.caller == "admin"]

    other = type(on_aws)(tmp_path / "other", on_aws.env).with_trainer()
    assert "4 in use" in Report(on(other, gpu="T4"), 1)("quota", "failed")
    rig.client("ec2").stop_instances(InstanceIds=[*rig.instances])
    assert "not running" in Report(on_aws, 0)("login", "skipped")
    assert [each.state for each in rig.instances.values()] == ["stopped"]
