"""cloudtrain.yaml: mistakes are named with their line, and files as people save them work."""

import pytest

from cloudtrain.checkpoints.pattern import Pattern
from cloudtrain.config import load_config
from cloudtrain.errors import UsageError
from cloudtrain.hosts.address import parse_address

SSH = "run: x\nmachine:\n  provider: ssh\n"


def load(tmp_path, content):
    file = tmp_path / "cloudtrain.yaml"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_config(file)


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        ("", 1, "`run` is missing"),
        ("name: a\nrnu: x\n", 2, "Did you mean `run`?"),
        ("run: x\nOutputs: o\n", 2, "Did you mean `outputs`?"),
        ("run: x\nstack: tensorflo\n", 2, "Did you mean `tensorflow`?"),
        ("run: x\nstack: tensorflow==0.9\n", 2, "tensorflow=="),
        ("run: x\nmachine:\n  provider: asw\n", 3, "Did you mean `aws`?"),
        ("run: x\nmachine:\n  region: us-east-1\n", 3, "Did you mean `regions`?"),
        ("run: x\nmachine:\n  gpu: nnoe\n", 3, "Did you mean `none`?"),
        ("run: x\nmachine:\n  gpu: T4:x\n", 3, "counts GPUs"),
        ("run: x\nmachine:\nprovider: aws\n", 3, "Indent it under `machine:`"),
        ("run: x\nmachine:\n  host: me@box\n", 3, "add `provider: ssh`"),
        ("run: x\nmachine: aws\n", 2, "key: value"),
        ("run: x\nmachine:\n  provider: aws\n  gpu: none\n", 4, "instance_type"),
        ("run: x\nmachine:\n  provider: aws\n  disk: lots\n", 4, "gigabytes"),
        ("run: x\nmachine:\n  provider: aws\n  ssh_cidr: home\n", 4, "203.0.113.0/24"),
        (SSH, 3, "host:"),
        (SSH + "  host: me@box:99999\n", 4, "65535"),
        (SSH + "  host: me@box\n  identity_file: nowhere\n", 5, "is no file"),
        ("run: x\nlimits:\n  idle: 1:30\n", 3, "15m"),
        ("run: x\nresume_args: --from {ckpt}\n", 2, "Did you mean `{checkpoint}`?"),
        ("run: x\nsecrets:\n  - KEY=hunter2\n", 3, "only a variable's name"),
        (SSH + "  host: box\nlimits:\n  idle: 5m\n", 6, "add the `stop_command`"),
        (SSH + "  host: box\nlimits:\n  budget: 5\n", 6, "add the `price`"),
        ("run: x\nlimits:\n  budget: 1,000\n", 3, "no comma"),
        ("run: x\nlimits:\n  time: 72\n", 3, "2h or 1d"),
        ("run: x\nmachine:\n  provider: aws\n  spot: maybe\n", 4, "true or false"),
        ("run: bash crlf.sh\n", 1, "Save it with LF"),
        ("run: x\npython: 3\n", 2, "3.11"),
        ("run: x\nstack: tensorflow\npython: 3.8\n", 3, "runs on Python"),
        ("run: x\ndata:\n  d: ftp://box/file\n", 3, "https://"),
        ("run: x\ndata:\n  outputs/d: /mnt\n", 2, "overlaps"),
        ("run: x\nmirrors:\n  pip: https://a\n", 3, "Choose from: pypi"),
        ("name: a\nrun\uff1a x\n", 2, "plain colon"),
        ("run: x\nenv:\n\u00a0\u00a0A: 1\n", 3, "plain spaces"),
        ("name: a\nrun: python\u00a0train.py\n", 2, "unusual space"),
        ("run: python -u trian.py\n", 1, "Did you mean `train.py`?"),
        ("run: x\nrun: y\n", 2, "also set on line 1"),
        ("run: x\nenv:\n\tA: 1\n", 3, "not tabs"),
        ("run: x\nenv:\n  MY-NAME: 1\n", 3, "letters, digits"),
        ("run: x\nenv:\n  - A=1\n", 2, "NAME: value"),
        ("name: a\nrun: echo a: b\n", 2, "quote"),
        ("run: [python, train.py]\n", 1, "one value"),
        ("run: x\noutputs: ../out\n", 2, "not inside"),
        ("run: x\noutputs: C:\\out\n", 2, "not inside"),
        ("run: x\noutputs: .\n", 2, "not inside"),
        ("run: python trian.py\n", 1, "Did you mean `train.py`?"),
        ("run: x\nrequirements: requirements.txt\n", 2, "no file requirements.txt"),
        ("run: x\nsetup: ./setup.sh\n", 2, "no file ./setup.sh"),
        ("run: x\nenv: &a\n  A: *a\n", 3, "nested"),
        ("run: " + "[" * 5000, 1, "nested"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, line, advice):
    (tmp_path / "train.py").touch()
    (tmp_path / "crlf.sh").write_bytes(b"true\r\n")
    with pytest.raises(UsageError) as refusal:
        load(tmp_path, text)
    assert f"cloudtrain.yaml:{line}: " in str(refusal.value)
    assert advice in str(refusal.value)


CLEAN = (
    "name: 猫和狗\nrun: x\noutputs: a/b\nstack: tensorflow\nmachine:\n  provider: aws\n  gpu: T4\n"
)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("aws", "AWS").replace("T4", "t4").replace("tensorflow", "TensorFlow"),
        CLEAN.replace("a/b", ".\\a\\b\\"),
        CLEAN + "env:\nlimits:\nsetup:\n",
        "---\n" + CLEAN.rstrip(),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, content):
    assert load(tmp_path, content).model_dump() == load(tmp_path, CLEAN).model_dump()


def test_a_windows_path_in_a_command_is_the_projects_file(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/train.py").touch()
    config = load(tmp_path, r"run: python .\src\train.py --pattern a\d")
    assert config.run == r"python ./src/train.py --pattern a\d"


def test_values_stay_as_typed(tmp_path):
    config = load(tmp_path, "run: true\nenv: {A: 3.10, B: no, C: 010, D: 1:30, E: , F: null}\n")
    assert config.run == "true"
    assert load(tmp_path, "run: x\npython: 3.10").python == "3.10"
    assert config.env == {"A": "3.10", "B": "no", "C": "010", "D": "1:30", "E": "", "F": "null"}


@pytest.mark.parametrize(
    ("content", "advice"),
    [(CLEAN.encode("gbk"), "Save it as UTF-8"), (b"#" * 300_000, "larger than 256 KB")],
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, content, advice):
    with pytest.raises(UsageError, match=advice):
        load(tmp_path, content)


@pytest.mark.parametrize(
    ("text", "host", "options"),
    [
        ("box", "box", {}),
        ("root@gpu.example.com:41022", "gpu.example.com", {"user": "root", "port": "41022"}),
        ("me@corp@[::1]:22", "::1", {"user": "me@corp", "port": "22"}),
        ("ssh -p 4 root@box -L 8080:localhost:8080", "box", {"user": "root", "port": "4"}),
        ("ssh box -l me -i C:\\key", "box", {"user": "me", "identityfile": "C:\\key"}),
        ("ssh -o Port=5 -J gate box", "box", {"port": "5", "proxyjump": "gate"}),
    ],
)
def test_addresses(text, host, options):
    address = parse_address(text)
    assert (address.host, address.options) == (host, options)


def test_a_mistake_exits_2_before_aws_is_asked_anything(on_aws, rig):
    on_aws.configure(stak="none")
    for command in ("up", "run", "train"):
        assert "Did you mean `stack`?" in on_aws(command, code=2).err
    assert rig.calls == []


def test_a_slash_after_checkpoints_means_folders_only(tmp_path):
    pattern = Pattern(load(tmp_path, "run: x\ncheckpoints: ./step_*/\n").checkpoints)
    assert pattern.matches("step_100", is_folder=True) and not pattern.matches("step_100.log")


def test_quantities_are_spelt_as_after_a_flag(tmp_path):
    limits = "limits: {time: 2w, idle: 30 min}\n"
    config = load(tmp_path, f"run: x\n{limits}machine: {{provider: aws, disk: 240GiB}}\n")
    assert (config.limits.time, config.limits.idle, config.machine.disk) == (14 * 86400, 1800, 240)


def test_a_pyproject_that_is_not_toml_is_refused_before_its_pin_is_lost(client):
    client.write("pyproject.toml", '[project]\ndependencies\u00a0= ["torch==2.5.1"]\n')
    client.configure(run="true", stack="pytorch", requirements="pyproject.toml")
    assert "is not valid TOML" in client("up", "--dry-run", code=2).err
