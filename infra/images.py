"""The disk image that a machine starts from."""

from dataclasses import dataclass

from cloudtrain.aws_errors import tolerating
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra.cloud import Cloud, where

_DEEP_LEARNING = (
    "deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id",
    "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) *",
)
_UBUNTU = (
    "canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id",
    "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*",
)


@dataclass
class Image:
    id: str
    root_device: str
    gigabytes: int


def find_image(cloud: Cloud, *, with_driver: bool) -> Image:
    parameter, pattern = _DEEP_LEARNING if with_driver else _UBUNTU
    found = []
    with tolerating("ParameterNotFound", "AccessDeniedException"):
        named = cloud.ssm.get_parameter(Name=f"/aws/service/{parameter}")["Parameter"]["Value"]
        found = cloud.ec2.describe_images(ImageIds=[named])["Images"]
    if not found:
        # Always with an owner: anyone can publish an image under any name.
        canonical = "837727238323" if cloud.in_china else "099720109477"
        found = cloud.ec2.describe_images(
            Owners=["amazon" if with_driver else canonical],
            Filters=where({"name": pattern, "architecture": "x86_64", "state": "available"}),
        )["Images"]
    if not found:
        raise CloudtrainError(f"{cloud.region} has no image `{pattern}`. Choose another region.")
    image = max(found, key=lambda image: image["CreationDate"])
    root = next(
        d for d in image["BlockDeviceMappings"] if d["DeviceName"] == image["RootDeviceName"]
    )
    return Image(image["ImageId"], root["DeviceName"], root["Ebs"]["VolumeSize"])
