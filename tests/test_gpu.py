"""From the hardware to driver, CUDA and framework. No GPU is involved: see the stand-ins."""

import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from uv import find_uv_bin

from cloudtrain.errors import CloudtrainError
from cloudtrain.recipes import driver, gpu, uv
from cloudtrain.recipes.compatibility import TABLE, dotted, span
from cloudtrain.recipes.probe import Card, Facts
from cloudtrain.recipes.site import Site
from cloudtrain.recipes.stacks import Target, choose_stack, parse_stack
from tests.rig.sandbox import STANDINS
from tests.rig.waiting import wait_for

# Name, PCI id, compute capability, the driver of an image; what a bare Ubuntu gets, and both get.
CARDS = [
    ("Tesla K80", 0x102D, (), 470, "nvidia-headless-470-server", "2.14.1", "11.8"),
    ("Tesla M60", 0x13F2, (5, 2), 535, "nvidia-headless-580-server", "2.14.1", "11.8"),
    ("Tesla P100", 0x15F8, (6, 0), 535, "nvidia-headless-580-server", "2.22.1", "12.9"),
    ("Tesla V100-SXM2-16GB", 0x1DB1, (7, 0), 535, "nvidia-headless-580-server", "2.22.1", "12.9"),
    ("Tesla T4", 0x1EB8, (7, 5), 595, "nvidia-headless-580-server", "2.22.1", "12.9"),
    ("NVIDIA A10G", 0x2237, (8, 6), 595, "nvidia-headless-580-server", "2.22.1", "12.9"),
    ("NVIDIA L4", 0x27B8, (8, 9), 595, "nvidia-headless-580-server", "2.22.1", "12.9"),
    ("NVIDIA A100-SXM4-40GB", 0x20B0, (8, 0), 550, "nvidia-headless-580-server", "2.22.1", "12.9"),
    ("NVIDIA H100 80GB HBM3", 0x2330, (9, 0), 595, "nvidia-headless-580-server", "2.22.1", "12.9"),
    ("NVIDIA B200", 0x2901, (10, 0), 595, "nvidia-headless-580-server-open", "2.22.1", "12.9"),
]


def stack_for(choice, spec="tensorflow", python=None):
    return choose_stack(parse_stack(spec), python, choice.target)


def with_driver(name, pci, capability, branch, **facts):
    return Facts("box", cards=[Card(name, branch, pci, capability)], nvidia_devices=[pci], **facts)


@pytest.mark.parametrize("spec", ["tensorflow", "object-detection"])
@pytest.mark.parametrize(("name", "pci", "capability", "branch", "package", "tf", "cuda"), CARDS)
def test_the_plan(spec, name, pci, capability, branch, package, tf, cuda):
    bare = Facts("box", nvidia_devices=[pci], distribution="ubuntu", privilege="sudo")
    image = with_driver(name, pci, capability, branch, privilege="root")
    container = with_driver(name, pci, capability, branch, in_container=True)
    for facts in (bare, image, container):
        choice = gpu.choose(facts, "auto", 1)
        stack = stack_for(choice, spec)
        assert (stack.version, stack.release.cuda) == (tf, cuda)
        assert any(pin.startswith(f"nvidia-cudnn-cu{cuda[:2]}==") for pin in stack.pins)
        assert choice.needs_driver == (facts is bare)

    architecture = gpu.choose(bare, "auto", 1).target.architecture
    assert driver.packages(bare, architecture)[0] == package
    steps = driver.plan(SimpleNamespace(facts=bare), architecture, may_install=True)
    assert next(steps).what == f"Installing NVIDIA driver {package.split('-')[2]}"
    bare.in_container, bare.privilege = True, "none"
    with pytest.raises(CloudtrainError, match="container, whose driver belongs to its host"):
        next(driver.plan(SimpleNamespace(facts=bare), architecture, may_install=True))


@pytest.mark.parametrize(
    ("card", "spec", "python", "advice"),
    [
        (CARDS[0], "tensorflow==2.22.1", None, r"\(Kepler\).*`tensorflow==2.14.1`.*2.12 to 2.14"),
        (CARDS[0], "tensorflow", "3.12", "runs on Python 3.10 to 3.11"),
        (CARDS[5], "object-detection-tf1", None, r"\(Ampere\).*`object-detection==2.22.1`"),
        (CARDS[9], "tensorflow==2.14.1", None, r"\(Blackwell\).*`tensorflow==2.22.1`"),
        (("Tesla T4", 0, (7, 5), 470), "tensorflow==2.19", None, "needs driver 525"),
        (("GRID K520", 0x118A, (), 470), "tensorflow", None, "No version can"),
    ],
)
def test_a_pin_that_cannot_work_is_refused_with_those_that_can(card, spec, python, advice):
    with pytest.raises(ValueError, match=advice):
        stack_for(gpu.choose(with_driver(*card[:4]), "auto", 1), spec, python)


def test_an_old_driver_that_works_is_kept_and_gets_an_older_stack():
    assert (
        stack_for(gpu.choose(with_driver("Tesla T4", 0, (7, 5), 470), "T4", 1)).version == "2.14.1"
    )


def test_a_gpu_that_is_not_the_one_asked_for_is_refused():
    facts = with_driver("NVIDIA GeForce RTX 4090", 0x2684, (8, 9), 550)
    assert gpu.choose(facts, "RTX4090", 1).names == ["NVIDIA GeForce RTX 4090"]
    for model, number in (("A100", 1), ("any", 2), ("RTX 409", 1)):
        with pytest.raises(CloudtrainError, match="has NVIDIA GeForce RTX 4090"):
            gpu.choose(facts, model, number)


def stacks_in_the_table():
    pins = {f"{name}=={version}" for name, row in TABLE.stacks.items() for version in row.versions}
    for name, framework in TABLE.frameworks.items():
        pins |= {f"{name}=={dotted(end[:2])}" for each in framework.releases for end in each.series}
    usual = ("tensorflow", "object-detection")
    slow = pytest.mark.slow
    return [pytest.param(x, marks=() if x.startswith(usual) else slow) for x in sorted(pins)]


@pytest.mark.parametrize("spec", stacks_in_the_table())
def test_each_package_set_resolves_with_its_cuda_libraries(spec, tmp_path):
    turing = None if spec.startswith("paddle==3") else Target(TABLE.by_model("T4"), 580)
    stack = choose_stack(parse_stack(spec), None, turing)
    for python in dict.fromkeys(stack.pythons):
        done = subprocess.run(
            [
                *(find_uv_bin(), "pip", "compile", "-", "--python-version", dotted(python)),
                *("--python-platform", "x86_64-manylinux_2_31", "--no-python-downloads"),
                f"--only-binary={stack.spec.framework.packages[0]}",
            ],
            input="\n".join(stack.pins + stack.wanted),
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert not turing or "nvidia-cudnn" in done.stdout or stack.release.conda


def test_an_amd_gpu_is_named(client, new_host):
    host = new_host(lambda sandbox: sandbox.add_pci_gpu(0x1002, 0x744C))
    client.with_trainer().use(host, gpu="any")
    assert "only an AMD GPU, which CUDA" in client("up", code=1).err
    assert "trains on the CPU, since it has only an AMD GPU" in client.use(host)("up").err


def test_a_gpu_that_computes_wrongly_fails_up(client, new_host):
    t4 = ["Tesla T4,7.5,16384\n"]
    host = new_host(lambda sandbox: sandbox.add_driver(t4))
    client.with_trainer(env={"BROKEN_GPU": "1"}).use(host)
    assert "GPU 0 computed a wrong result" in client("up", code=1).err
    assert "wrong result" in client("train", code=1).err
    assert "Checking the driver on the GPU" in client.configure(env={})("up").err
    client("train")
    hidden = client.configure(env={"CUDA_VISIBLE_DEVICES": "1"})("train", "--resume", code=1)
    assert "would not get the GPU" in hidden.err


APT_GET = """#!/bin/bash
[ "$SUDO_USER" ] || exit 9
if [ ! -e ~/upgrades-done ]; then
  touch ~/upgrades-done
  echo "E: Could not get lock /var/lib/dpkg/lock-frontend. It is held by process 812" >&2
  exit 100
fi
echo "$@" >> ~/apt.log
[[ $* != *install* ]] || cp /proc/sys/kernel/random/boot_id ~/installed-in
"""
APT_CACHE = """#!/bin/bash
echo " $2 | 535.1-0ubuntu1 | mirror"
echo " $2 | 470.256.02-0ubuntu0.22.04.1 | mirror"
"""
# Works only in a later boot than the install, as when nouveau held the card.
NVIDIA_SMI = """#!/bin/bash
if [ ! -e ~/installed-in ] || cmp -s ~/installed-in /proc/sys/kernel/random/boot_id; then
  echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
  exit 9
fi
[[ $* != *compute_cap* ]] || { echo 'Field "compute_cap" is not a valid field to query.'; exit 2; }
echo "Tesla K80, 470.256.02, 0x102D10DE"
"""
SUDO = """#!/bin/bash
[ "$1" = -k ] && read -r typed && [ "$typed" = "hunter 2" ] || exit 1
shift 4
SUDO_USER=$USER exec "$@"
"""


def bare_k80(new_host, tmp_path, password=None, apt_get=APT_GET):
    def fit_out(sandbox):
        sandbox.add_pci_gpu(0x10DE, 0x102D)
        sandbox.add_driver([])
        sudo = SUDO if password else (STANDINS / "sudo").read_text()
        scripts = {"apt-get": apt_get, "apt-cache": APT_CACHE, "nvidia-smi": NVIDIA_SMI}
        for name, text in {**scripts, "sudo": sudo, "modprobe": "#!/bin/bash\nexit 1"}.items():
            (file := tmp_path / f"{sandbox.folder.name}-{name}").write_text(text)
            sandbox.add_standin(name, file)

    return new_host(fit_out, password=password)


def test_one_nodes_reboot_does_not_cut_off_anothers_driver_install(client, new_host, tmp_path):
    late = APT_GET.replace("\n", "\nuntil [ -e ~/go ]; do sleep 0.1; done\n", 1)
    hosts = [bare_k80(new_host, tmp_path), bare_k80(new_host, tmp_path, apt_get=late)]
    up = client.configure(run="true").use_all(hosts).start("up", "--yes")
    # At the start, to see that it has rebooted, and after it has hung up.
    wait_for(lambda: hosts[0].log.count("Accepted") >= 3, "the first node's driver", 120)
    (hosts[1].home / "go").touch()
    assert up.wait(120) == 0, up.log.read_text()


@pytest.mark.parametrize("password", [None, "hunter 2"])
def test_a_bare_k80_gets_its_driver_after_apt_is_free_and_a_reboot(
    client, new_host, tmp_path, password
):
    host = bare_k80(new_host, tmp_path, password)
    client.env["CLOUDTRAIN_SSH_PASSWORD"] = password or ""
    plan = client.with_trainer(stack="tensorflow").use(host)("up", "--dry-run").out
    assert "NVIDIA driver 470" in plan and "TensorFlow 2.14.1 with CUDA 11.8" in plan
    assert not (host.home / "cloudtrain").exists()

    assert "--yes" in client.configure(stack="none")("up", code=2).err
    done = client("up", "--yes")
    assert "waiting for it" in done.text and "trains on Tesla K80" in done.err
    assert "hunter" not in done.text
    assert (
        "nvidia-headless-470-server nvidia-utils-470-server" in (host.home / "apt.log").read_text()
    )
    assert "version 470.*" in (host.sandbox.etc / "apt/preferences.d/cloudtrain-nvidia").read_text()
    assert host.power_calls == ["shutdown -r now"]
    assert not client.json("up")["changed"]


def test_nvidia_hardware_without_a_driver_is_never_a_cpu_run(client, new_host):
    host = new_host(lambda sandbox: sandbox.add_pci_gpu(0x10DE, 0x1EB8))
    refusal = client.with_trainer().use(host)("up", "--yes", code=1).err
    assert "no working driver" in refusal and "gpu: none" in refusal
    assert client.use(host, gpu="none").json("up")["gpus"] == []


def test_the_docs_show_the_table():
    page = (Path(__file__).parent.parent / "docs/gpus.md").read_text()

    def version(name, architecture):
        target = Target(architecture, architecture.driver)
        try:
            return choose_stack(parse_stack(name), None, target).version
        except ValueError:
            return "none"

    for architecture in TABLE.architectures[2:]:
        (row,) = (line for line in page.splitlines() if line.startswith(f"| {architecture.name} "))
        cells = [str(architecture.driver), *(version(x, architecture) for x in TABLE.frameworks)]
        assert row.endswith(" | ".join(cells) + " |")
    for framework in TABLE.frameworks.values():
        for each in framework.releases:
            cuda = [each.cuda, each.cudnn, str(each.oldest_driver or "")]
            gpus = " to ".join(each.architectures or ["none"])
            cells = [f"{framework.title} {span(each.series)}", *cuda, gpus, span(each.pythons)]
            assert " | ".join(cells) in page


def test_the_makers_name_in_the_config_need_not_be_the_drivers():
    facts = Facts("box", cards=[Card("Tesla T4", 580, 0x1EB8, (7, 5))])
    assert gpu.choose(facts, "NVIDIA T4", 1).names == ["Tesla T4"]


def test_a_download_of_uv_that_never_ends_is_explained(monkeypatch):
    monkeypatch.setattr(uv, "DOWNLOAD_SECONDS", 0.2)
    monkeypatch.setenv("UV_NO_CACHE", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        mirrors = {"pypi": f"http://127.0.0.1:{silent.getsockname()[1]}/simple"}
        (step,) = uv.plan(Site(SimpleNamespace(name="box"), Facts("box"), None, mirrors))
        with pytest.raises(CloudtrainError, match="did not end"):
            step.apply()
