"""RunInstances as EC2 does it: the image's defaults, idempotence, and a reply that is pending."""

import re

from tests.rig.errors import AwsError
from tests.rig.refusals import root_mapping

STATE = r"(?s)<instanceState>.*?</instanceState>"
NOT_YET_KNOWN = r"(?s)<(ipAddress|association)>.*?</\1>|(?<=<dnsName>)[^<]+"


def with_defaults(call, ec2):
    params = dict(call.params)
    root = root_mapping(call)
    if not root:
        root = f"BlockDeviceMapping.{len(call.values(r'.*[.]DeviceName')) + 1}"
        params[f"{root}.DeviceName"] = "/dev/sda1"
    params.setdefault(f"{root}.Ebs.VolumeSize", ec2.amis[params["ImageId"]].image.size)
    params.setdefault(f"{root}.Ebs.DeleteOnTermination", "true")
    if "NetworkInterface.1.DeviceIndex" in params:
        params.setdefault("NetworkInterface.1.DeleteOnTermination", "true")
    return params


def template_data(call):
    """What CreateLaunchTemplate was given, as parameters of RunInstances."""
    prefix = "LaunchTemplateData."
    return {k.removeprefix(prefix): v for k, v in call.params.items() if k.startswith(prefix)}


def in_state(reply, code, name):
    state = f"<instanceState><code>{code}</code><name>{name}</name></instanceState>"
    return re.sub(STATE, state, re.sub(NOT_YET_KNOWN, "", reply))


class Launches:
    def __init__(self):
        self._by_token = {}

    def record(self, call, reply):
        """Remember a launch, and return the reply that its caller should get."""
        if token := call.params.get("ClientToken"):
            self._by_token[call.region, token] = call.params, reply
        return in_state(reply, 0, "pending")

    def repeat(self, call, ec2):
        """The reply to a launch that was made before, else None."""
        earlier = self._by_token.get((call.region, call.params.get("ClientToken")))
        if not earlier:
            return None
        params, reply = earlier
        if params != call.params:
            message = "Arguments on this idempotent request are inconsistent with earlier ones."
            raise AwsError("IdempotentParameterMismatch", message)
        instance = ec2.get_instance(re.search(r"<instanceId>(.*?)<", reply)[1])
        return in_state(reply, instance.state_code, instance.state)
