"""The launch template from which a group makes its spot machines."""

import base64
from typing import Any

from cloudtrain.basics.aws_errors import tolerating
from cloudtrain.infra import boot
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.resources.instance import specification


def create(cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]:
    # Unlike for a launch, boto3 does not encode it here.
    user_data = base64.b64encode(boot.user_data(cloud, inputs, spot=True).encode()).decode()
    data: Any = {**specification(cloud, inputs), "UserData": user_data}
    with tolerating("InvalidLaunchTemplateName.AlreadyExistsException"):
        cloud.ec2.create_launch_template(
            LaunchTemplateName=cloud.name,
            LaunchTemplateData=data,
            TagSpecifications=cloud.tagged("launch-template"),
        )
    return {}


def delete(cloud: Cloud) -> None:
    for _ in cloud.ec2.describe_launch_templates(Filters=cloud.ours)["LaunchTemplates"]:
        with tolerating("InvalidLaunchTemplateName.NotFoundException"):
            cloud.ec2.delete_launch_template(LaunchTemplateName=cloud.name)
