"""An instance's metadata service, version 2 only."""

import json
import secrets
from datetime import UTC, datetime, timedelta

from werkzeug import Response

from tests.rig import regions

TIME = "%Y-%m-%dT%H:%M:%SZ"


class Metadata:
    def __init__(self, instance):
        self._instance = instance
        self._token = secrets.token_urlsafe()

    def handle(self, request):
        if request.path == "/latest/api/token":
            if (
                request.method == "PUT"
                and "X-aws-ec2-metadata-token-ttl-seconds" in request.headers
            ):
                return Response(self._token)
            return Response(status=400)
        if request.headers.get("X-aws-ec2-metadata-token") != self._token:
            return Response(status=401)
        text = self._pages().get(request.path.removeprefix("/latest/").rstrip("/"))
        return Response(status=404) if text is None else Response(text)

    def _pages(self):
        instance, record = self._instance, self._instance.record
        identity = {
            "accountId": record.owner_id,
            "availabilityZone": record.availability_zone,
            "imageId": record.image_id,
            "instanceId": record.id,
            "instanceType": record.instance_type,
            "region": record.region_name,
        }
        pages = {
            "dynamic/instance-identity/document": json.dumps(identity),
            "meta-data/ami-id": record.image_id,
            "meta-data/instance-id": record.id,
            "meta-data/instance-life-cycle": "spot" if instance.spot else "on-demand",
            "meta-data/instance-type": record.instance_type,
            "meta-data/placement/availability-zone": record.availability_zone,
            "meta-data/placement/region": record.region_name,
            "meta-data/services/domain": regions.domain(record.region_name),
            "meta-data/services/partition": regions.partition(record.region_name),
            "meta-data/public-ipv4": record.public_ip,
            "user-data": instance.user_data,
        }
        if instance.interruption:
            time = instance.interruption.strftime(TIME)
            pages["meta-data/spot/instance-action"] = json.dumps(
                {"action": "terminate", "time": time}
            )
            pages["meta-data/spot/termination-time"] = time
        if role := instance.role:
            expiry = datetime.now(UTC) + timedelta(hours=6)
            credentials = {
                "Code": "Success",
                "LastUpdated": datetime.now(UTC).strftime(TIME),
                "Type": "AWS-HMAC",
                "AccessKeyId": instance.access_key,
                "SecretAccessKey": instance.secret_key,
                "Token": instance.token,
                "Expiration": expiry.strftime(TIME),
            }
            pages["meta-data/iam/security-credentials"] = role.name
            # Laid out as on EC2, for scripts that pick it apart with sed.
            text = json.dumps(credentials, indent=2, separators=(",", " : "))
            pages[f"meta-data/iam/security-credentials/{role.name}"] = text
        return pages
