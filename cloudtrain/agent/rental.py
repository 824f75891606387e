"""What a rented machine knows of itself. Only such a machine has boto3."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cloudtrain.agent.place import Place
from cloudtrain.basics import encoding

if TYPE_CHECKING:
    from cloudtrain.infra.cloud import Cloud
    from cloudtrain.spending.books import Books

_VERSION = 1


@dataclass
class Rental:
    name: str  # of its bucket, and of all else
    region: str
    spot: bool
    leads: bool = True  # the other nodes only read the terms from the bucket
    version: int = _VERSION

    @staticmethod
    def file(place: Place) -> Path:
        return place.home / "rental.json"

    @classmethod
    def of(cls, place: Place) -> "Rental | None":
        return encoding.load_json_if_there(cls.file(place), cls, _VERSION)

    @cached_property
    def cloud(self) -> "Cloud":
        from cloudtrain.infra.cloud import Cloud

        return Cloud(self.region, self.name, on_ec2=True)

    @cached_property
    def books(self) -> "Books":
        from cloudtrain.spending.books import Books

        # A stall in S3 must not use up a notice's two minutes.
        return Books(self.cloud.s3_briefly, self.name)

    def has_notice(self) -> bool:
        return self._metadata("spot/instance-action") is not None

    def spot_price(self) -> float | None:
        from cloudtrain.infra import prices

        kind, zone = (
            self._metadata(p) or "" for p in ("instance-type", "placement/availability-zone")
        )
        price = prices.spot(self.cloud, [kind]).get((kind, zone))
        return price.amount if price else None

    def _metadata(self, path: str) -> str | None:
        # Here, since every start of the agent would wait for them.
        import urllib.request
        from http.client import HTTPException

        def ask(method: str, page: str, header: str, value: str) -> str:
            headers = {f"X-aws-ec2-metadata-{header}": value}
            request = urllib.request.Request(f"{self._endpoint}/latest/{page}", None, headers)
            request.method = method
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(request, timeout=2) as answer:
                return str(answer.read().decode())

        try:
            token = ask("PUT", "api/token", "token-ttl-seconds", "60")
            return ask("GET", f"meta-data/{path}", "token", token)
        except (OSError, HTTPException):
            return None

    @cached_property
    def _endpoint(self) -> str:
        import botocore.session
        from botocore.utils import METADATA_BASE_URL

        named = botocore.session.get_session().get_config_variable("ec2_metadata_service_endpoint")
        return str(named or METADATA_BASE_URL).rstrip("/")
