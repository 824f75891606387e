"""The public images that every region has, and their names in SSM."""

import hashlib
from dataclasses import dataclass

from moto.ec2.models.amis import Ami

from tests.rig import regions

CHINA_OWNERS = {"099720109477": "837727238323"}  # Canonical has another account there.


@dataclass
class Image:
    name: str
    owner: str
    size: int
    parameter: str
    architecture: str = "x86_64"
    has_driver: bool = False

    def id(self, region):
        return "ami-" + hashlib.sha256(f"{region} {self.name}".encode()).hexdigest()[:17]


IMAGES = [
    Image(
        "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) 20260101",
        "898082745236",
        75,
        "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id",
        has_driver=True,
    ),
    Image(
        "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20260101",
        "099720109477",
        8,
        "/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id",
    ),
    Image(
        "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-arm64-server-20260101",
        "099720109477",
        8,
        "/aws/service/canonical/ubuntu/server/24.04/stable/current/arm64/hvm/ebs-gp3/ami-id",
        architecture="arm64",
    ),
]


class PublicAmi(Ami):
    """moto's own images all claim a root of 15 GB."""

    def __init__(self, ec2, image):
        owners = CHINA_OWNERS if regions.partition(ec2.region_name) == "aws-cn" else {}
        super().__init__(
            ec2,
            image.id(ec2.region_name),
            name=image.name,
            owner_id=owners.get(image.owner, image.owner),
            owner_alias="amazon",
            public=True,
            architecture=image.architecture,
            virtualization_type="hvm",
            root_device_type="ebs",
            region_name=f"{ec2.region_name}a",
        )
        self.image = image
        self.ebs_snapshot.volume.size = image.size

    @property
    def block_device_mappings(self):
        ebs = {
            "SnapshotId": self.ebs_snapshot.id,
            "VolumeSize": self.image.size,
            "VolumeType": "gp3",
            "DeleteOnTermination": True,
        }
        return [{"DeviceName": self.root_device_name, "Ebs": ebs}]


def public_parameter(name, region):
    """GetParameter's reply if `name` is an image's, else None."""
    for image in IMAGES:
        if image.parameter == name:
            value = image.id(region)
            return {"Parameter": {"Name": name, "Type": "String", "Value": value, "Version": 1}}
    return None
