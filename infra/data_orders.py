"""From the `data` key to what a machine is told to download."""

from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urldefrag
from urllib.request import Request, urlopen

from cloudtrain.errors import UsageError
from cloudtrain.records.needs import Download, Order


def orders(data: dict[str, str], region: str | None) -> list[Order]:
    """Needs no machine, so a bucket that can't be read is reported before renting."""
    return [_order(place, source, region) for place, source in data.items()]


def is_own_copy(place: Path) -> bool:
    """Whether the user has put the data there. A link is ours, and may lead to an old source."""
    return place.exists() and not place.is_symlink()


def download_size(wanted: list[Order]) -> int:
    """As far as it can be learned here, where the network may differ from the machine's."""
    return sum(_size(each) for order in wanted for each in order.downloads)


def _order(place: str, source: str, region: str | None) -> Order:
    if source.startswith("s3://"):
        from cloudtrain.infra.s3_links import presign

        objects = presign(source, region)
        identity = " ".join([source, *(f"{each.path} {each.etag}" for each in objects)])
        return Order(
            place, identity, [Download(each.url, each.path, size=each.size) for each in objects]
        )
    if "://" in source:
        url, fragment = urldefrag(source)
        return Order(place, source, [Download(url, "", fragment.removeprefix("sha256=").lower())])
    return Order(place, source, [])


def _size(download: Download) -> int:
    if download.size is not None:
        return download.size
    try:
        with urlopen(
            Request(download.url, headers={"User-Agent": "cloudtrain"}), timeout=10
        ) as answer:
            return answer.length or 0
    except (OSError, HTTPException) as error:
        if getattr(error, "code", None) == HTTPStatus.NOT_FOUND:
            raise UsageError(
                f"There is nothing at {download.url}. Correct it under `data`."
            ) from None
        return 0
