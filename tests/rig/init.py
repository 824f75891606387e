"""Process 1 of a sandbox. A script for the bare interpreter: it imports nothing of ours.

It reads its settings as one line of JSON, and lives until its stdin closes, so a sandbox
cannot outlive the test that made it. Orders come through the FIFO /run/initctl.

A user namespace that anyone may make maps one user, so root and the login are two views of
whoever runs the tests. Read-only mounts protect the real machine; file modes would not.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

NEWNS, NEWUSER, NEWPID = 0x20000, 0x10000000, 0x20000000
RDONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 32, 0x1000, 0x4000, 0x40000
NOSUID_NODEV_NOEXEC = 2 | 4 | 8
LOGIN_ID = 1000
LOGIN_NAMESPACES = ["mnt", "user"]  # In this order: only root may change its mounts.
GRACE_SECONDS = 2

SYSTEM = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", "/opt", "/boot"]
PROGRAM_FOLDERS = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"]
HIDDEN_PROGRAMS = {"sudo", "nvidia-smi"}

libc = ctypes.CDLL(None, use_errno=True)


def check(result, what):
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def mount(source, target, kind=None, flags=0, data=None):
    paths = os.fsencode(source), os.fsencode(target)
    check(libc.mount(*paths, kind, ctypes.c_ulong(flags), data), f"mount {target}")


def bind(source, target):
    mount(source, target, flags=BIND | RECURSIVE)


def become(uid):
    outer_uid, outer_gid = os.getuid(), os.getgid()
    check(libc.unshare(NEWUSER), "the tests need user namespaces")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {outer_uid} 1")
    Path("/proc/self/gid_map").write_text(f"{uid} {outer_gid} 1")


def make_read_only(folder):
    locked = os.statvfs(folder).f_flag & NOSUID_NODEV_NOEXEC
    mount("none", folder, flags=REMOUNT | BIND | RDONLY | locked)


def cover(folder, private, hidden):
    """Put `private` over `folder`, with the real entries showing through unless `hidden`."""
    real = os.open(folder, os.O_RDONLY)
    bind(private, folder)
    for entry in os.scandir(f"/proc/self/fd/{real}"):
        target = Path(folder, entry.name)
        if entry.name in hidden:
            continue
        if entry.is_symlink():
            target.unlink(missing_ok=True)
            target.symlink_to(os.readlink(entry))
            continue
        if entry.is_dir():
            target.mkdir(exist_ok=True)
        else:
            target.touch()
        bind(entry.path, target)
    os.close(real)


def replace(folder, source, kind, needed):
    """Mount over `folder`, keeping any of the `needed` folders that lie inside it."""
    kept = {path: os.open(path, os.O_RDONLY) for path in needed if path.is_relative_to(folder)}
    mount(source, folder, kind, 0 if kind else BIND)
    for path, real in kept.items():
        path.mkdir(parents=True, exist_ok=True)
        bind(f"/proc/self/fd/{real}", path)
        os.close(real)


def mount_everything(settings):
    folder = Path(settings["folder"])
    writable = [folder, Path(settings["cache"])]
    mount("none", "/", flags=RECURSIVE | PRIVATE)
    mount("proc", "/proc", b"proc", NOSUID_NODEV_NOEXEC)
    # The real terminals belong to a group that is not mapped here.
    mount("devpts", "/dev/pts", b"devpts", data=b"newinstance,ptmxmode=0666")

    for path in sorted({Path(name).resolve() for name in [*SYSTEM, sys.base_prefix]}):
        if path.is_dir():
            for inner in writable:
                if inner.is_relative_to(path):
                    bind(inner, inner)
            bind(path, path)
            make_read_only(path)

    needed = [*writable, Path(sys.base_prefix), Path(settings["tools"])]
    replace("/run", "tmpfs", b"tmpfs", needed)
    replace("/var", folder / "var", None, needed)
    cover("/etc", folder / "etc", settings["private_etc"])
    for path in {Path(name).resolve() for name in PROGRAM_FOLDERS}:
        private = shutil.copytree(folder / "standins", f"/run/programs{path}")
        cover(path, private, HIDDEN_PROGRAMS | set(os.listdir(private)))
        make_read_only(path)
    # No test sees the real machine's devices, and each boot has an id of its own.
    bind(folder / "pci", "/sys/bus/pci/devices")
    bind(folder / "boot_id", "/proc/sys/kernel/random/boot_id")
    Path("/run/systemd/system").mkdir(parents=True)
    if (folder / "home/small").is_dir():
        mount("tmpfs", folder / "home/small", b"tmpfs", data=b"size=20m")
    Path("/run/initctl").symlink_to(folder / "initctl")
    Path("/run/power.log").symlink_to(folder / "power.log")


def become_login():
    check(libc.unshare(NEWNS), "unshare")
    bind("/etc/passwd.login", "/etc/passwd")
    bind("/etc/group.login", "/etc/group")
    become(LOGIN_ID)


def make_login_view():
    """Make the login's namespaces once, and hold them open for every sshd and sudo to join.

    Processes in two user namespaces could not read each other's entries in /proc.
    """
    Path("/run/login").mkdir()
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, preexec_fn=become_login) as first:
        for kind in LOGIN_NAMESPACES:
            held = os.open(f"/proc/{first.pid}/ns/{kind}", os.O_RDONLY)
            Path("/run/login", kind).symlink_to(f"/proc/1/fd/{held}")


def join_login_view():
    for kind, handle in [(k, os.open(f"/run/login/{k}", os.O_RDONLY)) for k in LOGIN_NAMESPACES]:
        check(libc.setns(handle, 0), f"setns {kind}")


def reap():
    """Collect ended processes, and say whether any are left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def end_everything():
    assert os.getpid() == 1  # Only then does -1 mean this namespace and no more.
    for number in signal.SIGTERM, signal.SIGKILL:
        with contextlib.suppress(ProcessLookupError):
            os.kill(-1, number)
        deadline = time.monotonic() + GRACE_SECONDS
        while reap() and time.monotonic() < deadline:
            time.sleep(0.01)


class Init:
    def __init__(self, settings):
        self.settings = settings
        self.listening = False
        self.sshd = None

    def spawn(self, *command, **options):
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, **options
        )

    def boot(self):
        Path(self.settings["folder"], "boot_id").write_text(f"{os.urandom(16).hex()}\n")
        self.sshd = None
        self.listen(self.listening)
        if self.settings["boot"]:
            self.spawn(*self.settings["boot"], env=self.settings["env"])

    def listen(self, wanted):
        """Start or end the listener. Logins that are open stay open."""
        self.listening = wanted
        if wanted and not self.sshd:
            command = self.settings["sshd"], "-D", "-e", "-f", "/etc/ssh/sshd_config"
            self.sshd = self.spawn(*command, env={}, preexec_fn=join_login_view)
        elif self.sshd and not wanted:
            self.sshd.kill()
            self.sshd.wait()
            self.sshd = None

    def obey(self, order):
        match order:
            case "listen" | "deafen":
                self.listen(order == "listen")
            case "reload" if self.sshd:
                self.listen(False)
                self.listen(True)
            case "reboot":
                end_everything()
                self.boot()
            case "poweroff":
                end_everything()
                sys.exit()

    def run(self):
        orders = os.open("/run/initctl", os.O_RDWR)
        Path(self.settings["folder"], "powered").touch()
        self.boot()
        while True:
            ready, _, _ = select.select([0, orders], [], [], 0.1)
            if 0 in ready:
                return
            if ready:
                for order in os.read(orders, 4096).decode().split():
                    self.obey(order)
            reap()


def main():
    settings = json.loads(sys.stdin.readline())
    become(0)
    check(libc.unshare(NEWNS | NEWPID), "unshare")
    if child := os.fork():
        # The kernel reports process 1's end only once its whole namespace is empty.
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    mount_everything(settings)
    os.chdir("/")
    make_login_view()
    Init(settings).run()


if __name__ == "__main__":
    main()
