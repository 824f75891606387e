"""rsync and Ray's launcher, logging in to the same sshd as cloudtrain."""

import os
import socket
import subprocess

import yaml

from benchmarks.far_link import HOST
from tests import tools
from tests.real_frameworks import framework_python

RAY = "ray[default]==2.61.0"


class Peers:
    """Make it before the host moves away: it downloads, and changes the login's variables."""

    def __init__(self, host, folder, *, with_ray):
        self.login = f"{host.user}@{HOST}"
        self._host, self._folder = host, folder
        programs = {"rsync": tools.installed("rsync") / "bin/rsync"}
        if with_ray:
            programs["ray"] = framework_python(RAY).with_name("ray")
        shared = host.sandbox.folder / "bin"
        for name, program in programs.items():
            (shared / name).symlink_to(program)
        (shared / "python").symlink_to("python3")
        # Ray's config has no key for the port. The first value of an option wins.
        (shared / "ssh").write_text(
            f"#!/bin/sh\nexec {tools.program('ssh')} -F /dev/null -p {host.port} -i {host.key} "
            f"-o ControlPath={folder}/ssh -o StrictHostKeyChecking=no "
            '-o UserKnownHostsFile=/dev/null "$@"\n'
        )
        (shared / "ssh").chmod(0o755)
        ray = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(folder)}
        host.sandbox.env |= ray
        path = f"{shared}:{os.environ['PATH']}"
        self.env = os.environ | ray | {"PATH": path, "TMPDIR": str(folder)}

    def ray(self, *arguments):
        # It probes outside addresses, on both ends.
        assert {name for _, name in socket.if_nameindex()} >= {"far"}, "only behind the far link"
        return ["ray", *arguments]

    def cluster(self):
        """The config of a new cluster of one machine, with Ray's default start commands."""
        name = os.urandom(4).hex()
        config = {
            "cluster_name": name,
            "provider": {"type": "local", "head_ip": HOST, "worker_ips": []},
            "auth": {"ssh_user": self._host.user, "ssh_private_key": str(self._host.key)},
        }
        (file := self._folder / f"{name}.yaml").write_text(yaml.safe_dump(config))
        return file

    def hang_up(self):
        """Ray leaves its connection open for the next command."""
        command = ["ssh", "-O", "exit", self.login]
        subprocess.run(command, env=self.env, capture_output=True, timeout=60)
