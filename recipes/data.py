"""The `data` key: what the machine gets by itself, instead of an upload."""

from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from http.client import HTTPException
from urllib.parse import urldefrag
from urllib.request import Request, urlopen

from cloudtrain import encoding
from cloudtrain.agent.data import Download, Order
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.recipes.site import Site, Step
from cloudtrain.transfer.manifest import hash_block

_SECONDS = 24 * 3600


def orders(data: dict[str, str], region: str | None) -> list[Order]:
    """Needs no machine, so a bucket that can't be read is reported before renting."""
    return [_order(place, source, region) for place, source in data.items()]


def download_size(wanted: list[Order]) -> int:
    """As far as it can be learned here, where the network may differ from the machine's."""
    return sum(_size(each) for order in wanted for each in order.downloads)


def plan(site: Site, command: list[str], work: str, wanted: list[Order]) -> Iterator[Step]:
    """`command` is the agent's `data` verb."""

    def fetch(order: Order, folder: str) -> None:
        result = site.host.run(
            [*command, folder],
            env=site.variables,
            stdin=encoding.pack(order),  # links are as good as keys, and stay out of process lists
            timeout=_SECONDS,
            on_output=site.console.log,
        )
        if result.exit_code:
            raise CloudtrainError(
                f"Can't get `data: {order.place}`. Mend what is named above, then run "
                "`cloudtrain up` again; a download carries on where it stopped."
            )

    for order in wanted:
        # Named by its source, and kept for the next project that needs it.
        kept = f"{site.facts.root}/data/{hash_block(order.identity.encode()).hex()}"
        folder = kept if order.downloads else site.expand(order.identity)
        if site.run(["test", f"{work}/{order.place}", "-ef", folder]).exit_code:
            yield Step(f"Getting {order.place}", partial(fetch, order, folder), True, "data")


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
