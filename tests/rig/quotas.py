"""EC2's limits on running vCPUs, region by region."""

from tests.rig import regions, wire
from tests.rig.errors import AwsError

DEFAULT = 1000
STANDARD = "Standard (A, C, D, H, I, M, R, T, Z)"
# (families, spot): code
CODES = {
    ("G and VT", False): "L-DB2E81BA",
    ("G and VT", True): "L-3819A6DF",
    ("P", False): "L-417A185B",
    ("P", True): "L-7212CCBC",
    (STANDARD, False): "L-1216C47A",
    (STANDARD, True): "L-34B43A08",
}
NAMES = {
    code: f"All {kind} Spot Instance Requests" if spot else f"Running On-Demand {kind} instances"
    for (kind, spot), code in CODES.items()
}
SPOT_EXCEEDED = "Max spot instance count exceeded"


def code_for(instance_type, spot):
    return CODES[{"g": "G and VT", "v": "G and VT", "p": "P"}.get(instance_type[0], STANDARD), spot]


class Quotas:
    def __init__(self):
        self.changed = {}  # (code, region): vCPUs

    def value(self, code, region):
        return self.changed.get((code, region), DEFAULT)

    def check_call(self, call, ec2):
        """Refuse a launch or a start that would pass its quota."""
        if call.action == "RunInstances":
            instance_type = call.params.get("InstanceType", "m1.small")
            self._check(ec2, instance_type, call.wants_spot, int(call.params["MinCount"]))
        elif call.action == "StartInstances":
            for record in map(ec2.get_instance, call.values(r"InstanceId\.\d+")):
                if record.state == "stopped":
                    self._check(ec2, record.instance_type, record.lifecycle == "spot", 1)

    def _check(self, ec2, instance_type, spot, count):
        code = code_for(instance_type, spot)
        used = sum(
            regions.vcpus(record.instance_type)
            for record in ec2.all_instances()
            if record.state == "running"
            and code_for(record.instance_type, record.lifecycle == "spot") == code
        )
        limit = self.value(code, ec2.region_name)
        if used + count * regions.vcpus(instance_type) <= limit:
            return
        if spot:
            raise AwsError("MaxSpotInstanceCountExceeded", SPOT_EXCEEDED)
        raise AwsError(
            "VcpuLimitExceeded",
            f"You have requested more vCPU capacity than your current vCPU limit of {limit:g} "
            "allows for the instance bucket that the specified instance type belongs to.",
        )

    def get(self, call, account):
        code = call.params["QuotaCode"]
        if call.params["ServiceCode"] != "ec2" or code not in NAMES:
            message = "The request failed because the specified quota does not exist."
            raise AwsError("NoSuchResourceException", message)
        quota = {
            "ServiceCode": "ec2",
            "ServiceName": "Amazon Elastic Compute Cloud (Amazon EC2)",
            "QuotaArn": account.arn("servicequotas", call.region, f"ec2/{code}"),
            "QuotaCode": code,
            "QuotaName": NAMES[code],
            "Value": float(self.value(code, call.region)),
            "Unit": "None",
            "Adjustable": True,
            "GlobalQuota": False,
        }
        return wire.json_reply({"Quota": quota})
