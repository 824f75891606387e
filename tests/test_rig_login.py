"""What root starts through sudo is the same login as what SSH starts."""

from tests.rig.sandbox import STANDINS
from tests.rig.waiting import wait_for
from tests.sshd import SshHost
from tests.test_rig import log_in, run

BOOT = """\
cd {home}
sudo -n -l touch listed > listing
echo data > file && tar -czf file.tgz file && gzip -t file.tgz && sha256sum file > sum
sudo -u trainer -H shutdown -h now 2> refusal
sudo -u trainer -H MARK=boot bash -c '
    until [ -s ssh.pid ]; do sleep 0.05; done
    grep -ao MARK=ssh /proc/$(< ssh.pid)/environ > seen && kill $(< ssh.pid)
    echo $$ $(id -un) $UID $HOME $KEPT > boot.facts
    exec sleep 600'
"""


def test_sudo_from_root_joins_the_logins(tmp_path):
    host = SshHost(tmp_path, env={"KEPT": "kept"})
    sandbox, home = host.sandbox, host.home
    sandbox.add_standin("sudo", STANDINS / "sudo")
    sandbox.start("127.0.0.1", boot=["/bin/bash", "-c", BOOT.format(home=home)])
    try:
        host.replace_host_key()  # Starts a new sshd.
        with log_in(host) as client:
            waiting = "MARK=ssh bash -c 'echo $$ > ssh.pid; while sleep 0.05; do :; done'; echo $?"
            assert run(client, waiting).endswith("143")
            facts = home / "boot.facts"
            pid, *rest = wait_for(lambda: facts.exists() and facts.read_text().split())
            assert rest == ["trainer", "1000", str(home), "kept"]
            wait_for(lambda: run(client, f"readlink /proc/{pid}/exe").endswith("/sleep"))
            assert run(client, f"grep -ao MARK=boot /proc/{pid}/environ") == "MARK=boot"
            assert run(client, f"kill {pid} && sha256sum -c sum") == "file: OK"
    finally:
        sandbox.close()
    assert (home / "listing").read_text().endswith("/touch listed\n")
    assert not (home / "listed").exists()
    assert "authentication required" in (home / "refusal").read_text()
