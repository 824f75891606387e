"""Python, requirements, setup, mirrors and data on a real host."""

import hashlib
import io
import sys
import tarfile
import zipfile

import pytest

from cloudtrain.recipes.index import index_variables
from tests.client import bare_path, snapshot, work_folder


def wheel(name, version):
    archive, info = io.BytesIO(), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr(f"{name}.py", f"print({version!r})")
        files.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        files.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        files.writestr(f"{info}/RECORD", "")
    return archive.getvalue()


def index(folder, name, *versions):
    """A package index in a folder."""
    (folder / name).mkdir(parents=True)
    for version in versions:
        (folder / name / f"{name}-{version}-py3-none-any.whl").write_bytes(wheel(name, version))
    links = (f'<a href="{file.name}">{file.name}</a>' for file in (folder / name).iterdir())
    (folder / name / "index.html").write_text("".join(links))
    return folder.as_uri()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_requirements_come_from_the_hosts_own_index_and_follow_edits(on_ssh, host, encoding):
    (host.home / ".pip").mkdir()
    url = index(host.home / "index", "onlyhere", "1.0", "2.0")
    (host.home / ".pip/pip.conf").write_text(f"[global]\nextra-index-url = {url}\n")
    on_ssh.write("requirements.txt", "# 注释\r\nOnlyHere==1.0\r\n".encode(encoding))
    on_ssh.configure(run="python -m onlyhere", requirements="requirements.txt")("up")
    assert on_ssh("train").out == "1.0\n"
    assert not on_ssh.json("up")["changed"]
    on_ssh.write("requirements.txt", "onlyhere==2.0")
    assert on_ssh("train").out == "2.0\n"

    on_ssh.remote("pip uninstall -qy onlyhere")
    assert on_ssh.json("up")["changed"]
    on_ssh.write("requirements.txt", "onlyhere==3.0")
    assert "Can't install requirements.txt" in on_ssh("up", code=1).err


def test_pips_settings_are_said_to_uv_unless_uv_has_its_own():
    config = "[global]\nindex-url = A\ncert = /ca\n[install]\ntrusted_host =\n  h1\n  h2\n"
    said = index_variables({"PIP_INDEX_URL": "B"}, [config], certificates=["/system"])
    wanted = {"UV_INDEX_URL": "B", "SSL_CERT_FILE": "/ca", "UV_INSECURE_HOST": "h1 h2"}
    assert wanted.items() <= said.items()
    assert "UV_INDEX_URL" not in index_variables({}, [config], ['[[index]]\nurl = "C"'])


def test_an_edit_of_an_included_requirements_file_is_installed(on_local):
    on_local.write("requirements.txt", "-r base.txt\n")
    on_local.write("base.txt", "")
    on_local.configure(requirements="requirements.txt")("up")
    on_local.write("base.txt", "cowsay==6.1\n")
    assert on_local.configure(run="python -c 'import cowsay; print(1)'")("train").out == "1\n"


def test_mirrors_are_asked_and_passed_on(on_ssh, web):
    on_ssh.configure(run="echo $HF_ENDPOINT", mirrors={"huggingface": "https://hf.example/"})
    assert on_ssh("run").out == "https://hf.example\n"
    on_ssh.configure(mirrors={"pypi": f"{web.url}/simple"})
    assert "mirrors" in on_ssh("up", code=1).err
    on_ssh.configure(mirrors={"conda": f"{web.url}/conda-forge"}, python="3.8")
    assert "mirrors.conda" in on_ssh("up", code=1).err
    assert {path.split("/")[1] for path, _ in web.requests} == {"simple", "conda-forge"}


def test_setup_runs_again_only_when_it_changes_or_failed(on_ssh):
    script = '\ufeff#!/bin/bash\r\ncd "$(dirname "${BASH_SOURCE[0]}")"\r\necho %s >> ../runs\r\n'
    on_ssh.write("tools/setup.sh", script % "one" + "exit 3\r\n")
    on_ssh.configure(setup="./tools/setup.sh", run="cat runs")
    assert "exit code 3" in on_ssh("up", code=1).err
    assert on_ssh.json("status")["machine"]["state"] == "starting"
    on_ssh.write("tools/setup.sh", script % "two")
    on_ssh("up")
    assert not on_ssh.json("up")["changed"]
    on_ssh.write("tools/setup.sh", script % "three")
    assert on_ssh("train").out == "one\ntwo\nthree\n"


def test_up_leaves_a_running_jobs_software_alone(on_ssh):
    on_ssh("up")
    on_ssh("train", "--detach", "--", "--hold")
    assert not on_ssh.json("up")["changed"]
    assert "cloudtrain stop" in on_ssh.configure(setup="true")("up", code=1).err


def test_an_interpreter_on_the_host_is_used_with_its_packages(on_ssh):
    on_ssh.configure(run="python -c 'import moto, sys; print(sys.prefix[-4:])'", python="/nowhere")
    assert "Correct `python`" in on_ssh("up", code=1).err
    assert on_ssh.configure(python=sys.executable)("run").out == "/env\n"
    assert on_ssh.configure(run="pytest --version 2>&1")("run").out.startswith("pytest ")


def test_a_host_with_no_suitable_python_and_no_pip(client, new_host, tmp_path):
    host = new_host(path=bare_path(tmp_path))
    done = client.configure(run="python -V", python="3.9").use(host)("run")
    assert done.out.startswith("Python 3.9.")
    assert "Installing Python 3.9" in done.err


def tarball(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def test_data_is_downloaded_once_in_pieces_and_unpacked(on_ssh, host, web):
    web.files["/m.tar.gz"] = model = tarball(
        {"m/a": b"1", "m/in/b": hashlib.shake_128().digest(9000)}
    )
    web.files["/plain%20file"] = b"plain"
    web.hang_up_after = 4000
    (host.home / "sets").mkdir()
    (host.home / "sets/c").write_text("host")
    checked = f"{web.url}/m.tar.gz#sha256={hashlib.sha256(model).hexdigest()}"
    data = {"model": checked, "d/file": f"{web.url}/plain file", "d/sets": "~/sets"}
    on_ssh.write("d/sets/laptop-copy", "not uploaded")
    on_ssh.configure(data=data, run="cat model/a d/file d/sets/*; wc -c < model/in/b")
    for _ in range(2):
        assert on_ssh("run").out == "1plainhost9000\n"
    assert [start for path, start in web.requests if path == "/m.tar.gz"] == [0, 4000, 8000]
    assert (host.home / "sets/c").exists()
    assert all(path.startswith("_cloudtrain/l") for path in snapshot(on_ssh.outputs))


def test_bad_data_is_named(on_ssh, host, web):
    web.files = {"/a": b"a", "/page.zip": b"<html>", "/out.tgz": tarball({"../../x": b"x"})}
    for source, cause in {
        f"{web.url}/missing": "404",
        f"{web.url}/a#sha256={'0' * 64}": "Its sha256 is ca978112",
        f"{web.url}/page.zip": "can't be unpacked",
        f"{web.url}/out.tgz": "outside its folder",
        "/nowhere": "There is no /nowhere",
    }.items():
        assert cause in on_ssh.configure(data={"d": source})("up", code=1).text
        assert not (work_folder(host) / "d").exists()


def test_s3_data_reaches_an_ssh_host_without_the_users_keys(on_ssh, host, rig):
    on_ssh.env.update(rig.env, AWS_SECRET_ACCESS_KEY="very-secret-key")
    s3 = rig.client("s3")
    s3.create_bucket(Bucket="mine")
    for key in ("set/a", "set/deep/中 b", "set2/not-this", "one"):
        s3.put_object(Bucket="mine", Key=key, Body=key.encode())
    on_ssh.configure(data={"d": "s3://mine/nothing"})
    assert "nothing at s3://mine/nothing" in on_ssh("up", code=2).err
    assert not (host.home / "cloudtrain").exists()

    on_ssh.configure(data={"d": "s3://mine/set", "f": "s3://mine/one"}, run="env; cat f")("up")
    assert set(snapshot((work_folder(host) / "d").resolve())) == {"a", "deep/中 b"}
    shown = on_ssh("train").out
    assert shown.endswith("one") and "very-secret-key" not in shown
    assert not on_ssh.json("up")["changed"]
