"""A small machine: sshd in user, mount and PID namespaces, with a folder as its disk."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from tests import tools
from tests.rig.environment import login_environment, uv_cache
from tests.rig.init import LOGIN_ID
from tests.rig.waiting import wait_for

HERE = Path(__file__).parent
STANDINS = HERE / "standins"
PYTHON = Path(sys._base_executable).resolve()
POWER_COMMANDS = ["shutdown", "poweroff", "halt", "reboot", "systemctl"]
FOLDERS = ["home", "bin", "standins", "pci", "var/lib", "var/log", "var/root", "var/tmp"]

# These are the sandbox's own. The rest of /etc is the real one, read-only.
ETC_FOLDERS = ["ssh", "ssh/sshd_config.d", "profile.d", "cron.d", "sudoers.d", "systemd"]
ETC_FOLDERS += ["apt", "apt/preferences.d", "apt/sources.list.d"]
ETC_FILES = ["passwd", "group", "shadow", "profile", "bash.bashrc", "motd", "resolv.conf"]
ETC_FILES += ["os-release"]

SSHD_CONFIG = """\
Include /etc/ssh/sshd_config.d/*.conf
Port {port}
ListenAddress {address}
HostKey /etc/ssh/ssh_host_ed25519_key
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
PrintMotd no
Subsystem sftp internal-sftp
SetEnv {variables}
"""


def write_key(path):
    """Write a new key pair, and return the public line."""
    key = Ed25519PrivateKey.generate()
    path.touch(mode=0o600)
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    Path(f"{path}.pub").write_text(f"{public} root@sandbox\n")
    return public


def quoted(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


class Sandbox:
    def __init__(self, folder, user, *, from_image=False):
        """With `from_image`, its home and its programs have the same paths as any other's."""
        self.folder = Path(folder).resolve()
        self.user = user
        self.home = self.folder / "home"
        self._inner_home = "/var/home" if from_image else self.home
        self.etc = self.folder / "etc"
        self.address = None
        self._process = None
        self._make_disk()
        self.env = login_environment(self.folder)
        if from_image:
            self.env["PATH"] = self.env["PATH"].replace(str(self.folder), "/var")
        # Bound but not listening: sshd can share the port, and nobody else is given it.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("", 0))
        self.port = self._reservation.getsockname()[1]

    def _make_disk(self):
        for name in FOLDERS:
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        for name in ETC_FOLDERS:
            (self.etc / name).mkdir(parents=True, exist_ok=True)
        for name in ETC_FILES:
            (self.etc / name).touch()
        with contextlib.suppress(FileNotFoundError):  # Often a link into /run, which is hidden.
            shutil.copyfile("/etc/resolv.conf", self.etc / "resolv.conf")
        for suffix, uid in ("", 0), (".login", LOGIN_ID):
            (self.etc / f"passwd{suffix}").write_text(
                f"root:x:0:0::/var/root:/bin/bash\n"
                f"{self.user}:x:{uid}:{uid}::{self._inner_home}:/bin/bash\n"
            )
            (self.etc / f"group{suffix}").write_text(f"root:x:0:\n{self.user}:x:{uid}:\n")
        self.set_password_hash("*")
        self.replace_host_key()
        for name in "home", "bin":
            (self.folder / "var" / name).symlink_to(self.folder / name)
        (self.folder / "var/run").symlink_to("/run")
        (self.folder / "bin/python3").symlink_to(PYTHON)
        for name in "curl", "pgrep":
            (self.folder / "bin" / name).symlink_to(tools.program(name))
        for name in POWER_COMMANDS:
            self.add_standin(name, STANDINS / "power")
        (self.etc / "os-release").write_text("ID=ubuntu\n")
        (self.folder / "boot_id").touch()
        (self.folder / "power.log").touch()
        os.mkfifo(self.folder / "initctl")

    def add_standin(self, name, script):
        """Put a program in /usr/bin and /usr/sbin, from the next start."""
        path = self.folder / "standins" / name
        shutil.copyfile(script, path)
        path.chmod(0o755)

    def add_pci_gpu(self, vendor, device):
        slot = self.folder / "pci" / f"0000:00:{len(os.listdir(self.folder / 'pci')):02}.0"
        slot.mkdir()
        for name, value in {"class": 0x030200, "vendor": vendor, "device": device}.items():
            (slot / name).write_text(f"{value:#08x}\n" if name == "class" else f"{value:#06x}\n")

    def add_driver(self, gpus):
        """Stand-ins for nvidia-smi and libcuda. `gpus` holds a line for each, as /etc/gpus."""
        (self.etc / "gpus").write_text("".join(gpus))
        self.add_standin("nvidia-smi", STANDINS / "nvidia-smi")
        self.env["LD_LIBRARY_PATH"] = str(tools.library(STANDINS / "libcuda.c", "libcuda.so.1"))

    def set_password_hash(self, value):
        (self.etc / "shadow").write_text(f"{self.user}:{value}:::::::\n")

    def replace_host_key(self):
        write_key(self.etc / "ssh/ssh_host_ed25519_key")

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def console(self):
        """What sshd and the boot scripts have printed."""
        return (self.folder / "console.log").read_text(errors="replace")

    @property
    def power_calls(self):
        """The command lines given to shutdown and its kin."""
        return (self.folder / "power.log").read_text().splitlines()

    def start(self, address, *, boot=None, listening=True):
        """Power on. `boot` is a command for root to run in the background."""
        assert not self.running
        self.stop()
        self.address = address
        variables = " ".join(quoted(f"{name}={value}") for name, value in self.env.items())
        (self.etc / "ssh/sshd_config").write_text(
            SSHD_CONFIG.format(port=self.port, address=address, variables=variables)
        )
        settings = {
            "folder": str(self.folder),
            "cache": str(uv_cache(self.folder)),
            "tools": str(tools.CACHE),
            "private_etc": ETC_FOLDERS + ETC_FILES,
            "sshd": str(tools.program("sshd")),
            "boot": boot,
            "env": self.env,
        }
        powered = self.folder / "powered"
        powered.unlink(missing_ok=True)
        with open(self.folder / "console.log", "ab") as console:
            self._process = subprocess.Popen(
                [PYTHON, "-I", "-S", HERE / "init.py"],
                stdin=subprocess.PIPE,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        try:
            self._process.stdin.write(json.dumps(settings).encode() + b"\n")
            self._process.stdin.flush()
            wait_for(lambda: powered.exists() or not self.running, "the sandbox to start")
            if not powered.exists():
                raise RuntimeError(f"the sandbox did not start:\n{self.console}")
            self.listen(listening)
        except BaseException:
            self.stop()
            raise

    def order(self, word):
        # Opened for reading too, so that it neither blocks nor fails when nobody listens.
        fifo = os.open(self.folder / "initctl", os.O_RDWR)
        os.write(fifo, f"{word}\n".encode())
        os.close(fifo)

    def listen(self, wanted):
        """Accept or refuse new connections. Open ones are left alone."""
        self.order("listen" if wanted else "deafen")
        try:
            wait_for(lambda: self.listening == wanted or not self.running, "sshd")
        except TimeoutError as error:
            error.add_note(self.console)
            raise

    @property
    def listening(self):
        # Not by connecting: sshd counts a connection that never logs in against the client.
        number = int.from_bytes(socket.inet_aton(self.address), sys.byteorder)
        row = f"{number:08X}:{self.port:04X} 00000000:0000 0A"
        return row in Path("/proc/net/tcp").read_text()

    def stop(self):
        """End every process at once. The order "poweroff" gives them SIGTERM and a moment first."""
        process = self._process
        if process is None:
            return
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
        process.wait(60)

    def close(self):
        self.stop()
        self._reservation.close()
