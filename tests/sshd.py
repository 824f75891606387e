"""A real SSH host for tests, which cannot touch the real home folder or power anything off."""

import subprocess

from tests import tools
from tests.rig.sandbox import Sandbox, write_key

# sshd reads the sandbox's own /etc/shadow, which needs no privilege.
PASSWORDS_WORK = True


def password_hash(password):
    command = [tools.program("openssl"), "passwd", "-6", "-stdin"]
    return subprocess.check_output(command, input=password, text=True).strip()


class SshHost:
    """sshd on 127.0.0.1, with one login that is not root and has no sudo.

    `password` makes it password-only. `env` adds variables to every login, `options` adds
    sshd_config lines (a list, or one text), `path` is the login's PATH, `bashrc` its ~/.bashrc.
    `shutdown` and its kin end the host as `stop` does, and are listed in `power_calls`.
    """

    user = "trainer"

    def __init__(self, folder, *, password=None, env=None, options=None, path=None, bashrc=""):
        self.sandbox = sandbox = Sandbox(folder, self.user)
        self.port = sandbox.port
        self.address = f"{self.user}@127.0.0.1:{self.port}"
        self.home = sandbox.home
        self.key = sandbox.folder / "id_ed25519"

        (self.home / ".ssh").mkdir(mode=0o700)
        (self.home / ".ssh/authorized_keys").write_text(write_key(self.key) + "\n")
        (self.home / ".bashrc").write_text(bashrc)
        (self.home / ".profile").write_text(". ~/.bashrc\n")
        sandbox.env.update(env or {})
        if path is not None:
            sandbox.env["PATH"] = str(path)
        lines = [options] if isinstance(options, str) else list(options or [])
        if password is not None:
            sandbox.set_password_hash(password_hash(password))
            lines = ["PasswordAuthentication yes", "PubkeyAuthentication no", *lines]
        (sandbox.etc / "ssh/sshd_config.d/test.conf").write_text("\n".join(lines) + "\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.sandbox.close()

    @property
    def running(self):
        return self.sandbox.running

    @property
    def power_calls(self):
        return self.sandbox.power_calls

    @property
    def log(self):
        return self.sandbox.console

    def start(self):
        self.sandbox.start("127.0.0.1")

    def stop(self):
        """Cut the power."""
        self.sandbox.stop()

    def replace_host_key(self):
        """New connections see another key. Open ones and running jobs go on."""
        self.sandbox.replace_host_key()
        if self.running:
            self.sandbox.listen(False)
            self.sandbox.listen(True)
