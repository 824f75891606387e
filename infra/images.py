"""The disk image that a machine starts from."""

from dataclasses import dataclass

from cloudtrain.basics.aws_errors import tolerating
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra.cloud import Cloud, where

# By the names in the compatibility table: a public SSM parameter, and a name to search for.
_IMAGES = {
    "deep-learning": (
        "deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id",
        "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) *",
    ),
    "ubuntu-24.04": (
        "canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id",
        "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*",
    ),
    "ubuntu-22.04": (
        "canonical/ubuntu/server/22.04/stable/current/amd64/hvm/ebs-gp2/ami-id",
        "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-amd64-server-*",
    ),
}


@dataclass
class Image:
    kind: str
    id: str
    root_device: str
    gigabytes: int


def find_image(cloud: Cloud, kind: str) -> Image:
    parameter, pattern = _IMAGES[kind]
    found = []
    with tolerating("ParameterNotFound", "AccessDeniedException"):
        named = cloud.ssm.get_parameter(Name=f"/aws/service/{parameter}")["Parameter"]["Value"]
        found = cloud.ec2.describe_images(ImageIds=[named])["Images"]
    if not found:
        # Always with an owner: anyone can publish an image under any name.
        canonical = "837727238323" if cloud.in_china else "099720109477"
        found = cloud.ec2.describe_images(
            Owners=[canonical if kind.startswith("ubuntu") else "amazon"],
            Filters=where({"name": pattern, "architecture": "x86_64", "state": "available"}),
        )["Images"]
    if not found:
        raise CloudtrainError(f"{cloud.region} has no image `{pattern}`. Choose another region.")
    image = max(found, key=lambda image: image["CreationDate"])
    root = next(
        d for d in image["BlockDeviceMappings"] if d["DeviceName"] == image["RootDeviceName"]
    )
    return Image(kind, image["ImageId"], root["DeviceName"], root["Ebs"]["VolumeSize"])
