"""The machine behind one of moto's instance records."""

import base64
import json
import secrets
import shutil

from moto.ec2.models.instance_types import INSTANCE_TYPES

from tests.rig.metadata import Metadata
from tests.rig.sandbox import STANDINS, Sandbox
from tests.rig.server import Server

COMPUTE_CAPABILITY = {
    "V100": "7.0",
    "T4": "7.5",
    "A100": "8.0",
    "A10G": "8.6",
    "L4": "8.9",
    "L40S": "8.9",
    "H100": "9.0",
    "H200": "9.0",
    "B200": "10.0",
    "B300": "10.3",
    "RTX PRO 4500": "12.0",
    "RTX PRO Server 6000": "12.0",
}


def gpu_lines(instance_type):
    lines = []
    for gpu in INSTANCE_TYPES[instance_type].get("GpuInfo", {}).get("Gpus", []):
        if (name := gpu["Name"]) in COMPUTE_CAPABILITY:
            brand = "Tesla" if name in ("T4", "V100") else "NVIDIA"
            line = f"{brand} {name},{COMPUTE_CAPABILITY[name]},{gpu['MemoryInfo']['SizeInMiB']}\n"
            lines += [line] * max(gpu["Count"], 1)
    return lines


class Instance(Sandbox):
    def __init__(self, folder, record, profile, user_data, endpoint):
        super().__init__(folder, "ubuntu", from_image=True)
        self.record = record
        self.id = record.id
        self.user_data = base64.b64decode(user_data)
        self.access_key = "ASIA" + secrets.token_hex(8).upper()
        # With the characters of real ones, which a script has to quote.
        self.secret_key = f"{secrets.token_hex(9)}/+{secrets.token_hex(10)}"
        self.token = f"{secrets.token_hex(150)}//+{secrets.token_hex(150)}=="
        self.spot = record.lifecycle == "spot"
        self.interruption = None  # When EC2 takes it back.
        self._profile = profile
        self._metadata = Server(Metadata(self).handle)
        self._install_programs()
        self._install_user_data()
        self._point_at(endpoint)

    def _install_programs(self):
        self.add_standin("sudo", STANDINS / "sudo")
        gpus = gpu_lines(self.record.instance_type)
        if gpus and self.record.ec2_backend.amis[self.record.image_id].image.has_driver:
            self.add_driver(gpus)

    def _install_user_data(self):
        cloud = self.folder / "var/lib/cloud"
        (cloud / "scripts/per-boot").mkdir(parents=True)
        (cloud / "instance").mkdir()
        (cloud / "instance/user-data.txt").touch(mode=0o700)
        (cloud / "instance/user-data.txt").write_bytes(self.user_data)
        shutil.copy(STANDINS / "cloud-init", cloud / "boot")

    def _point_at(self, endpoint):
        del self.env["AWS_EC2_METADATA_DISABLED"]
        self.env["AWS_ENDPOINT_URL"] = endpoint
        self.env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = self._metadata.url
        # Even a process that lost those variables must not try the real addresses.
        for home in self.home, self.folder / "var/root":
            (home / ".aws").mkdir()
            (home / ".aws/config").write_text(
                f"[default]\nendpoint_url = {endpoint}\n"
                f"ec2_metadata_service_endpoint = {self._metadata.url}\n"
            )

    @property
    def state(self):
        return self.record.state

    @property
    def role(self):
        return self._profile.roles[0] if self._profile and self._profile.roles else None

    @property
    def policies(self):
        return [json.loads(text) for text in list(self.role.policies.values())] if self.role else []

    def boot(self):
        address = self.record.public_ip or "127.0.0.1"
        self.start(address, boot=["/bin/bash", "/var/lib/cloud/boot"], listening=False)

    def close(self):
        super().close()
        self._metadata.close()

    def destroy(self):
        self.close()
        shutil.rmtree(self.folder, ignore_errors=True)
