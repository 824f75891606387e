"""Training on on-demand machines or a spot machine on EC2, with a bucket for the backups."""

from cloudtrain.providers.aws.provider import AwsProvider

__all__ = ["AwsProvider"]
