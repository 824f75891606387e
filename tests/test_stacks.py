"""PyTorch, JAX and Paddle: what each GPU gets, what requirements change, and real installs."""

import json

import pytest

from cloudtrain.basics import encoding
from cloudtrain.config import load_config
from cloudtrain.errors import UsageError
from cloudtrain.recipes.compatibility import TABLE
from cloudtrain.recipes.stacks import Target, choose_stack, parse_stack
from cloudtrain.records.needs import Needs
from cloudtrain.verbs.software import needs
from tests.test_software import index

ARCHITECTURES = {each.name: each for each in TABLE.architectures}


def target(gpu):
    """From `Turing`, or `Turing 535` for another driver than the one that we install."""
    if gpu == "CPU":
        return None
    name, _, driver = gpu.partition(" ")
    return Target(ARCHITECTURES[name], int(driver or ARCHITECTURES[name].driver))


@pytest.fixture
def plan(client):
    def choose(stack, gpu, listed=None, file="requirements.txt", **keys):
        if listed is not None:
            client.write(file, listed)
            keys["requirements"] = file
        client.configure(run="true", stack=stack, **keys)
        config = load_config(client.folder / "cloudtrain.yaml")
        chosen = config.choose_stack(target(gpu))
        # A spot machine's replacement has only this.
        kept = encoding.convert(json.loads(encoding.to_json(needs(client.folder, config))), Needs)
        assert (
            choose_stack(parse_stack(kept.stack), kept.python, target(gpu), kept.demand) == chosen
        )
        return chosen

    return choose


@pytest.mark.parametrize(
    ("gpu", "pytorch", "jax", "paddle"),
    [
        ("CPU", "2.14.1", "0.12.2", "3.3.1"),
        ("Kepler", "2.0.1", None, None),
        ("Maxwell", "2.7.1", "0.12.2", None),
        ("Pascal", "2.7.1", "0.12.2", "2.6.2"),
        ("Volta", "2.10.0", "0.12.2", "2.6.2"),
        ("Turing", "2.14.1", "0.12.2", "2.6.2"),
        ("Turing 470", "2.0.1", None, "2.6.2"),
        ("Ampere 550", "2.10.0", "0.12.2", "2.6.2"),
        ("Ada", "2.14.1", "0.12.2", "2.6.2"),
        ("Hopper", "2.14.1", "0.12.2", None),
        ("Blackwell 570", "2.10.0", "0.12.2", None),
        ("Blackwell", "2.14.1", "0.12.2", None),
    ],
)
def test_what_each_gpu_gets(plan, gpu, pytorch, jax, paddle):
    for stack, version, cpu, cuda in (
        ("pytorch", pytorch, "torch", "torch"),
        ("jax", jax, "jax", "jax[cuda12]"),
        ("paddle", paddle, "paddlepaddle", "paddlepaddle-gpu"),
    ):
        if version:
            assert f"{cpu if gpu == 'CPU' else cuda}=={version}" in plan(stack, gpu).pins
        else:
            with pytest.raises(UsageError, match=r"runs on \w+ to .*This GPU can run .*`pytorch`"):
                plan(stack, gpu)


@pytest.mark.parametrize(
    ("stack", "gpu", "listed", "version"),
    [
        ("pytorch", "Turing", "torch\nnumpy==2.1.3", "2.14.1"),
        ("pytorch", "Turing", "Torch == 2.5.1  # as on my laptop", "2.5.1"),
        ("pytorch", "Turing", "torch==2.7.0 \\\n  --hash=sha256:00", "2.7.0"),
        ("pytorch", "Turing", "torch~=2.7.0", "2.7.1"),
        ("pytorch", "Turing", "torch==2.4.*", "2.4"),
        ("pytorch", "Turing", "torch>=2", "2.14.1"),
        ("pytorch", "Volta", "torch>=2", "2.10.0"),
        ("pytorch", "Turing", "torch>=2.15", "2.16"),
        ("pytorch", "Turing", "torch>=1.10,<2.6", "2.5"),
        ("pytorch", "Kepler", "torch<2.6", "2.0.1"),
        ("pytorch", "Turing", "torchvision==0.20.1", "2.5"),
        ("pytorch", "Turing", "torchvision==0.29.0", "2.14"),
        ("pytorch", "Turing", "torchvision==0.29.1", "2.14.1"),
        ("pytorch", "Turing", "torch>=2\ntorchaudio==2.7.0", "2.7"),
        ("pytorch", "Turing", "torch==2.2.2; sys_platform == 'darwin'\ntorch=!2", "2.14.1"),
        ("pytorch==2.7", "Turing", "torch>=2", "2.7.1"),
        ("tensorflow", "Turing", "tensorflow==2.19.1".encode("utf-16"), "2.19.1"),
        ("tensorflow", "Turing", "tensorflow[and-cuda]<2.18", "2.17"),
        ("tensorflow", "Maxwell", "tensorflow>=2.10", "2.14.1"),
        ("tensorflow", "Turing", "tensorflow-cpu==2.16.2", "2.16.2"),
        ("tensorflow", "Turing", "tf_keras==2.18.0", "2.18"),
        ("object-detection", "Turing", "tensorflow<2.15", "2.14.1"),
        ("jax", "Turing", "jax[cuda12]==0.4.38", "0.4.38"),
        ("jax", "Turing", "--extra-index-url https://x.example/whl/cpu\ntorch\njax", "0.12.2"),
        ("jax", "Turing", "jaxlib==0.6.2", "0.6"),
        ("paddle", "Turing", "paddlepaddle>=2.6", "2.6.2"),
        ("paddle", "CPU", "paddlepaddle-gpu==2.6.2", "2.6.2"),
    ],
)
def test_a_version_in_the_requirements_wins(plan, stack, gpu, listed, version):
    assert plan(stack, gpu, listed).version == version


def test_a_pin_is_found_in_an_included_file_and_in_pyproject(plan, client):
    client.write("more/base.txt", "-c ../requirements.txt\ntorch==2.6.0")
    assert plan("pytorch", "Ada", "-r more/base.txt").version == "2.6.0"
    project = '[project]\ndependencies = ["torch>=2.1,<2.3"]'
    assert "numpy<2" in plan("pytorch", "Ada", project, "pyproject.toml").wanted


@pytest.mark.parametrize(
    ("stack", "gpu", "listed", "advice"),
    [
        ("pytorch", "Blackwell", "torch==2.5.1", r"\(Blackwell\).*`torch==2.14.1`.*2.8 to 2.16"),
        ("pytorch", "Pascal", "torchvision>=0.23", r"`torchvision>=0.23`.*`torch==2.7.1`"),
        ("pytorch", "Ampere 535", "torch==2.14.1", "needs driver 580.*`torch==2.10.0`"),
        ("pytorch", "CPU", "torch==1.9.0", "we know no PyTorch.*`stack: none`"),
        ("pytorch", "CPU", "torch==2.7.1\ntorchvision==0.20.1", "we know no PyTorch"),
        ("pytorch==2.7.1", "CPU", "torch==2.5.1", "only one of the two"),
        ("pytorch", "Turing", "torch==2.7.1+cpu", "for the CPU alone"),
        ("pytorch", "Turing", "-i https://me:pw@x.example/whl/cpu\ntorch", "//x.example.*CPU"),
        ("tensorflow", "Kepler", "tensorflow~=2.19", r"\(Kepler\).*`tensorflow==2.14.1`"),
        ("jax", "Blackwell", "jax==0.5.3", "JAX 0.6 to 0.12 can be pinned"),
        ("jax", "CPU", "jax<0.4.30", "we know no JAX"),
        ("paddle", "Turing", "paddlepaddle==3.3.1", "no build for a GPU.*`paddlepaddle==2.6.2`"),
    ],
)
def test_a_version_that_cannot_work_is_refused_with_those_that_can(
    plan, stack, gpu, listed, advice
):
    with pytest.raises(UsageError, match=rf"cloudtrain.yaml:\d+: requirements: .*{advice}"):
        plan(stack, gpu, listed)


@pytest.mark.parametrize(
    ("stack", "gpu", "listed"),
    [
        ("pytorch", "Blackwell", "torch==2.7.1+cu128"),
        ("pytorch", "CPU", "--extra-index-url https://x.example/whl/cpu\ntorch"),
        ("jax", "Hopper", "jax[cuda13]"),
        ("paddle", "Hopper", "--extra-index-url=https://x.example/cu126/\npaddlepaddle-gpu==3.3.1"),
    ],
)
def test_a_build_from_elsewhere_is_left_to_the_requirements(plan, stack, gpu, listed):
    chosen = plan(stack, gpu, listed)
    assert chosen.wanted == ["pip", "numpy"] and "your own build" in chosen.label


@pytest.mark.parametrize(("test", "version"), [("==", ""), ("!=", "2.14.1")])
def test_uvs_index_for_another_system_is_not_the_machines(plan, test, version):
    project = f"""
        project.dependencies = ["torch"]
        tool.uv.sources.torch = [{{index = "cpu", marker = "sys_platform {test} 'linux'"}}]
        tool.uv.index = [{{name = "cpu", url = "https://x.example/whl/cpu", explicit = true}}]
    """
    assert plan("pytorch", "CPU", project, "pyproject.toml").version == version


def test_a_pin_that_the_gpu_cannot_run_rents_nothing(on_aws, rig):
    on_aws.write("requirements.txt", "paddlepaddle==3.3.1")
    on_aws.configure(stack="paddle", requirements="requirements.txt")
    assert "`paddlepaddle==2.6.2`" in on_aws("up", "--yes", code=2).err
    assert not [call for call in rig.calls if call.changes]


JAX = """
import os
from pathlib import Path
import jax, jax.numpy as jnp, orbax.checkpoint as ocp

state, saver = {"step": jnp.array(0), "weight": jnp.zeros(3)}, ocp.StandardCheckpointer()
if saved := os.environ.get("CLOUDTRAIN_CHECKPOINT"):
    state = saver.restore(Path(saved), state)
loss = lambda weight: ((weight - jnp.arange(3)) ** 2).sum()
for _ in range(5):
    weight = state["weight"] - 0.1 * jax.grad(loss)(state["weight"])
    state = {"step": state["step"] + 1, "weight": weight}
saver.save(Path(os.environ["CLOUDTRAIN_OUTPUT_DIR"], f"step-{state['step']}"), state)
saver.wait_until_finished()
print("reached", int(state["step"]), round(float(weight[1]), 4))
"""
PADDLE = """
import os, paddle

net, step = paddle.nn.Linear(1, 1, paddle.nn.initializer.Constant(0), bias_attr=False), 0
if saved := os.environ.get("CLOUDTRAIN_CHECKPOINT"):
    state = paddle.load(saved.removesuffix(".pdparams") + ".pdparams")
    step = int(state.pop("step"))
    net.set_state_dict(state)
optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
for step in range(step + 1, step + 6):
    ((net(paddle.ones([1, 1])) - 1) ** 2).sum().backward()
    optimizer.step()
    optimizer.clear_grad()
file = f"{os.environ['CLOUDTRAIN_OUTPUT_DIR']}/step-{step}.pdparams"
paddle.save({**net.state_dict(), "step": paddle.to_tensor(step)}, file)
print("reached", step, round(net.weight.item(), 4))
"""


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("stack", "script", "listed", "title"),
    [
        ("jax", JAX, "orbax-checkpoint", "JAX 0.12.2"),
        ("paddle", PADDLE, "", "Paddle 3.3.1"),
        ("paddle", PADDLE, "paddlepaddle-gpu==2.6.2", "Paddle 2.6.2"),
    ],
    ids=["jax", "paddle", "paddle-pinned"],
)
def test_it_installs_trains_and_resumes_on_a_new_machine(
    client, new_host, stack, script, listed, title
):
    client.write("train.py", script)
    client.write("requirements.txt", listed)
    client.configure(run="python train.py", stack=stack, requirements="requirements.txt")
    first = client.use(new_host())("run", timeout=900)
    # Each step takes a fifth off the weight's distance from 1.
    assert f"Installing {title}" in first.err and f"reached 5 {1 - 0.8**5:.4f}" in first.out
    assert "unverified" not in client("checkpoints").out

    client.use(new_host())("up")
    assert f"reached 10 {1 - 0.8**10:.4f}" in client("train", "--resume").out
    assert not client.json("up")["changed"]
    assert "gpu" not in client.remote("pip freeze")
    assert client.json("bench")["framework"] == title
    assert f"on the CPU, in {title.split()[0]}" in client("doctor").out


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_pytorch_installs_with_a_torchvision_that_works(on_ssh):
    assert "Checking PyTorch on the CPU" in on_ssh.configure(stack="pytorch")("up", timeout=900).err
    nms = (
        "import torch, torchvision; print(torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 1))"
    )
    assert "[0]" in on_ssh("ssh", "--", "python", "-c", nms).out
    assert on_ssh.json("bench")["framework"].startswith("PyTorch 2.14.1")


@pytest.mark.slow
def test_a_build_from_elsewhere_is_checked_too(on_ssh, host):
    url = index(host.home / "cu128", "torch", "2.7.1")
    on_ssh.configure(stack="pytorch", requirements="requirements.txt")
    on_ssh.write("requirements.txt", f"torch @ {url}/torch/torch-2.7.1-py3-none-any.whl")
    assert "PyTorch does not load: No module named 'torch.nn'" in on_ssh("up", code=1).err


@pytest.mark.slow
@pytest.mark.timeout(2400)
@pytest.mark.parametrize(
    ("stack", "listed", "libraries"),
    [
        ("pytorch", "", "cudart.so.13 cudnn.so.9"),
        ("jax", "", "cudart.so.12 cublas.so.12 cudnn.so.9"),
        ("paddle", "paddlepaddle", "cublas.so cudnn.so curand.so cusolver.so nccl.so"),
    ],
)
def test_a_gpus_packages_install_and_load_but_a_sham_gpu_fails_the_check(
    client, new_host, stack, listed, libraries
):
    host = new_host(lambda sandbox: sandbox.add_driver(["Tesla T4,7.5,16384\n"]))
    client.write("requirements.txt", listed)
    client.configure(run="true", stack=stack, requirements="requirements.txt").use(host)
    # Not through client(), which takes a traceback in JAX's own log for ours.
    process = client.start("up")
    assert process.wait(2000) == 1
    refusal = process.log.read_text()
    assert f"{TABLE.frameworks[stack].title} sees no GPU" in refusal
    assert "for the CPU alone" not in refusal

    load = "import ctypes, sys; [ctypes.CDLL(f'lib{name}') for name in sys.argv[1:]]"
    client("ssh", "--", "python", "-c", load, *libraries.split())
    assert "paddlepaddle==" not in client.remote("pip freeze")
