"""Getting into a host, and hosts as they come."""

import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests import tools
from tests.client import bare_path, work_folder
from tests.rig.waiting import wait_for


def ssh_file(client, name, text):
    path = Path(client.env["HOME"], ".ssh", name)
    path.write_text(text)
    return path


def test_password_login_and_the_password_is_kept_nowhere(client, new_host, tmp_path):
    password = "pa$$ 'wörd\""
    host = new_host(password=password)
    pasted = f"ssh -p {host.port} {host.user}@127.0.0.1 -L 8080:localhost:8080"
    client.with_trainer(machine={"provider": "ssh", "host": pasted})
    assert "CLOUDTRAIN_SSH_PASSWORD" in client("up", code=1).err
    client.env["CLOUDTRAIN_SSH_PASSWORD"] = "wrong"
    assert "refused the password" in client("up", code=1).err
    assert client.json("status")["machine"]["state"] == "none"

    client.env["CLOUDTRAIN_SSH_PASSWORD"] = password
    assert password not in client("up").text + client("train").text + client.remote("env")
    for folder in (Path(client.env["HOME"]), client.folder, work_folder(host).parent):
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert not [path for path in files if password.encode() in path.read_bytes()]


def test_a_locked_key_works_through_the_ssh_agent(on_ssh, host, tmp_path, cleanup):
    plain = shutil.copy(host.key, tmp_path / "plain")
    subprocess.run([tools.program("ssh-keygen"), "-qpf", host.key, "-N", "secret"], check=True)
    assert "SSH agent" in on_ssh("up", code=1).err

    on_ssh.env["SSH_AUTH_SOCK"] = sock = str(tmp_path / "a")
    agent = cleanup.enter_context(subprocess.Popen([tools.program("ssh-agent"), "-Da", sock]))
    cleanup.callback(agent.terminate)
    wait_for(Path(sock).exists)
    subprocess.run([tools.program("ssh-add"), plain], env=on_ssh.env, check=True)
    assert on_ssh.json("up")["machine"]["state"] == "ready"


@pytest.mark.parametrize("way", ["ProxyJump gate", "ProxyCommand {ssh} -F {config} -W %h:%p gate"])
def test_an_alias_behind_a_jump_host(client, new_host, way):
    gate, inner = new_host(), new_host()
    config = ssh_file(client, "config", "")
    way = way.format(ssh=tools.program("ssh"), config=config)
    part = ssh_file(
        client, "part", f"Host gpu\n Port {inner.port}\n IdentityFile {inner.key}\n {way}"
    )
    config.write_text(
        f"Include {part}\nHost gate\n Port {gate.port}\n IdentityFile {gate.key}\n"
        f" StrictHostKeyChecking no\n UserKnownHostsFile /dev/null\n"
        f"Host *\n HostName 127.0.0.1\n User {inner.user}\n"
    )
    client.with_trainer(machine={"provider": "ssh", "host": "gpu"})("up")
    assert work_folder(inner).exists() and not (gate.home / "cloudtrain").exists()
    gate.stop()
    assert client.json("status")["machine"]["state"] == "unreachable"


def test_a_dead_host_leaves_no_record(on_ssh, host, cleanup):
    silent = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    on_ssh.use(host, host=f"me@127.0.0.1:{silent.getsockname()[1]}")
    assert "Can't reach me@127.0.0.1" in on_ssh("up", code=1).err
    on_ssh.use(host)
    host.stop()
    assert "connection refused" in on_ssh("up", code=1).err
    host.start()
    assert on_ssh.json("up")["changed"]


def test_down_keeps_the_record_while_the_host_is_away(on_ssh, host):
    on_ssh("up")
    on_ssh("train", "--detach", "--", "--hold")
    on_ssh.wait_for_log("holding")
    host.stop()
    assert on_ssh.json("status")["machine"]["state"] == "unreachable"
    assert "Nothing was removed" in on_ssh("down", "--yes", code=1).err

    host.start()
    run = on_ssh.json("status")["run"]
    assert (run["state"], run["step"]) == ("interrupted", 3)
    assert "starting at step 3" in on_ssh("train", "--resume").out
    host.stop()
    assert "left as it is" in on_ssh("down", "--discard", "--yes").err
    assert on_ssh.json("status")["machine"]["state"] == "none"


def test_a_changed_host_key_is_refused_with_the_way_to_accept_it(on_ssh, host):
    on_ssh("up")
    host.replace_host_key()
    refusal = on_ssh("train", code=1).err
    assert "has changed" in refusal
    remedy = refusal.split("`")[1].replace("ssh-keygen", str(tools.program("ssh-keygen")))
    subprocess.run(remedy, shell=True, check=True)
    on_ssh("train")


def test_a_key_that_the_user_knows_otherwise_is_refused(on_ssh, host):
    ssh_file(
        on_ssh,
        "known_hosts",
        f"odd line\n[127.0.0.1]:{host.port} " + Path(f"{host.key}.pub").read_text(),
    )
    assert "has changed" in on_ssh("up", code=1).err


def test_a_host_that_comes_back_on_another_port_keeps_the_project(proxy, on_ssh, host):
    on_ssh("up")
    on_ssh("train")
    on_ssh.use(host)
    away = (host.home / "cloudtrain").rename(host.home / "away")
    assert "cloudtrain down" in on_ssh("up", code=2).err
    away.rename(host.home / "cloudtrain")
    assert "starting at step 3" in on_ssh("train", "--resume").out


def test_down_takes_a_corrected_port_from_the_config(proxy, on_ssh, host):
    on_ssh("up")
    on_ssh("train")
    proxy.refusing = True
    on_ssh.use(host)("down")
    assert on_ssh.steps() == [1, 2, 3]


def test_an_agent_that_no_longer_starts_is_replaced(on_ssh, host):
    on_ssh("up")
    on_ssh("train")
    shutil.rmtree(next(host.home.glob("cloudtrain/agent/*/lib/msgspec")))
    assert "Installing the agent" in on_ssh("down").err
    assert on_ssh.steps() == [1, 2, 3]


def test_a_chatty_login_with_python_only_on_its_interactive_path(client, new_host, tmp_path):
    bashrc = f"""
echo 'Welcome! 欢迎'; echo 'warning' >&2
case $- in *i*) ;; *) return ;; esac
export PATH={tmp_path}/host0/bin:$PATH MIRROR=near
[ -n "$TMUX" ] || exit
"""
    host = new_host(path=bare_path(tmp_path), bashrc=bashrc, env={"LC_ALL": "C"})
    client.env["SSH_AUTH_SOCK"] = str(tmp_path / "dead")
    done = client.configure(run="python -c 'print(1)'; echo $MIRROR").use(host)("run")
    assert done.out == "1\nnear\n"
    assert "Installing Python" not in done.err


def test_all_lies_under_dir_and_down_removes_only_its_own(on_ssh, host, tmp_path):
    before = set(host.home.iterdir())
    disk = host.home / "data disk"
    other = disk / "cloudtrain/projects/other/work"
    other.mkdir(parents=True)
    done = on_ssh.use(host, dir="~/data disk")("run")
    assert "bills until you stop it" in done.err
    assert set(host.home.iterdir()) - before == {disk}
    assert list((disk / "cloudtrain/projects").iterdir()) == [other.parent]
    assert "machine.dir" in on_ssh.use(host, dir="/proc/nowhere")("up", code=1).err
