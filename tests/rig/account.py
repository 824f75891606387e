"""One account in moto. Each rig has its own, so rigs in one process share no state."""

import secrets

from moto import settings
from moto.ec2 import utils
from moto.ec2.models import ec2_backends, elastic_network_interfaces
from moto.iam.models import iam_backends
from moto.s3.models import s3_backends
from moto.ssm.models import ssm_backends

from tests.rig import regions
from tests.rig.images import IMAGES, PublicAmi
from tests.rig.network import loopback_address

# moto would invent addresses that belong to somebody.
elastic_network_interfaces.random_public_ip = loopback_address
settings.ec2_load_default_amis = lambda: False
utils.filter_dict_attribute_mapping["client-token"] = "client_token"


def live_instances(ec2):
    return [instance for instance in ec2.all_instances() if instance.state != "terminated"]


def security_groups(ec2):
    return [group for groups in ec2.groups.values() for group in groups.values()]


class Account:
    def __init__(self, region):
        self.id = str(10**11 + secrets.randbelow(9 * 10**11))
        self.partition = regions.partition(region)
        self.iam = iam_backends[self.id][self.partition]
        self.s3 = s3_backends[self.id][self.partition]
        self.groups = {}  # (region, name): Auto Scaling group
        self.placement_groups = {}  # by region and name
        self.has_autoscaling_role = False  # AWS makes it for the first group, and keeps it.
        self.used_regions = frozenset([region])
        self._regions = {}
        self._defaults = set()

    def arn(self, service, region, resource, owner=None):
        owner = self.id if owner is None else owner
        return f"arn:{self.partition}:{service}:{region}:{owner}:{resource}"

    def group_arn(self, region, name, uuid="*"):
        return self.arn(
            "autoscaling", region, f"autoScalingGroup:{uuid}:autoScalingGroupName/{name}"
        )

    def template(self, region, params):
        """The launch template that `params` names, if it exists."""
        ec2 = self.ec2(region)
        by_name = ec2.launch_template_name_to_ids.get(params.get("LaunchTemplateName"))
        return ec2.launch_templates.get(params.get("LaunchTemplateId", by_name))

    def parameter_tags(self, region, name):
        return dict(ssm_backends[self.id][region]._resource_tags["Parameter"].get(name, {}))

    def ec2(self, region):
        if region not in self._regions:
            self._regions[region] = self._open(ec2_backends[self.id][region])
        return self._regions[region]

    def _open(self, ec2):
        """Give a region its images, and its default VPC the gateway that moto leaves out."""
        for image in IMAGES:
            ami = PublicAmi(ec2, image)
            ec2.amis[ami.id] = ami
        gateway = ec2.create_internet_gateway()
        ec2.attach_internet_gateway(gateway.id, ec2.default_vpc.id)
        for table in ec2.route_tables.values():
            ec2.create_route(table.id, "0.0.0.0/0", gateway_id=gateway.id)
        self._defaults |= {gateway.id, *ec2.vpcs, *(s.id for s in ec2.describe_subnets())}
        return ec2

    def delete_default_vpc(self, region):
        ec2 = self.ec2(region)
        for subnet in ec2.describe_subnets():
            if subnet.id in self._defaults:
                ec2.delete_subnet(subnet.id)
        for gateway in self._defaults & set(ec2.internet_gateways):
            ec2.detach_internet_gateway(gateway, ec2.default_vpc.id)
            ec2.delete_internet_gateway(gateway)
        ec2.delete_vpc(ec2.default_vpc.id)

    def billable(self):
        found = [f"bucket {name}" for name in self.s3.buckets]
        found += [f"group {name} in {region}" for region, name in self.groups]
        for region, ec2 in self._regions.items():
            found += [f"instance {i.id} ({i.state}) in {region}" for i in live_instances(ec2)]
            found += [f"volume {volume} in {region}" for volume in ec2.volumes]
            found += [f"address {address.public_ip} in {region}" for address in ec2.addresses]
        return found

    def free(self):
        found = [f"role {role.name}" for role in self.iam.roles.values()]
        found += [f"instance profile {p.name}" for p in self.iam.instance_profiles.values()]
        found += [f"placement group {name} in {region}" for region, name in self.placement_groups]
        for region, ec2 in self._regions.items():
            kinds = {
                "security group": [g.id for g in security_groups(ec2) if g.name != "default"],
                "vpc": ec2.vpcs,
                "subnet": [subnet.id for subnet in ec2.describe_subnets()],
                "internet gateway": ec2.internet_gateways,
                "key pair": ec2.key_pairs,
                "launch template": ec2.launch_template_name_to_ids,
            }
            for kind, names in kinds.items():
                found += [f"{kind} {n} in {region}" for n in names if n not in self._defaults]
        for region, ssm in ssm_backends[self.id].items():
            own = [n for n, versions in ssm._parameters.items() if versions and n[:5] != "/aws/"]
            found += [f"parameter {name} in {region}" for name in own]
        return found

    def close(self):
        # Bucket names are shared by all accounts, and objects hold temporary files.
        for name, bucket in self.s3.buckets.items():
            s3_backends.bucket_accounts.pop(name, None)
            for _, versions in bucket.keys.lists():
                for version in versions:
                    if hasattr(version, "dispose"):
                        version.dispose()
