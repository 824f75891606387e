"""The user's AWS region and credentials, found without the instance metadata service."""

import contextlib
import os
from functools import cached_property
from typing import TYPE_CHECKING

from botocore.exceptions import BotoCoreError

from cloudtrain.basics import aws_errors

if TYPE_CHECKING:
    import boto3

_SETTINGS = (
    *("AWS_ACCESS_KEY", "AWS_CONFIG_", "AWS_CONTAINER_", "AWS_CREDENTIAL_", "AWS_DEFAULT_"),
    *("AWS_PROFILE", "AWS_REGION", "AWS_SHARED_", "AWS_WEB_"),
)


class Profile:
    @property
    def exists(self) -> bool:
        """If not, boto3 would find nothing, and importing it takes longer than all the rest."""
        named = any(name.startswith(_SETTINGS) for name in os.environ)
        return named or os.path.isdir(os.path.expanduser("~/.aws"))

    @cached_property
    def session(self) -> "boto3.Session":
        """Raises BotoCoreError."""
        import boto3
        import botocore.session

        core = botocore.session.get_session()
        # Anywhere but on EC2, asking for an instance's role only runs into a timeout.
        core.get_component("credential_provider").remove("iam-role")
        return boto3.Session(botocore_session=core)

    @property
    def region(self) -> str | None:
        # A broken profile is explained when its credentials are needed.
        with contextlib.suppress(BotoCoreError):
            return self.session.region_name if self.exists else None
        return None

    def has_credentials(self) -> bool:
        """Raises CloudtrainError."""
        with aws_errors.explained():
            return self.exists and self.session.get_credentials() is not None
