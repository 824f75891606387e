"""The `data` key: what the machine gets by itself, instead of an upload."""

from collections.abc import Iterator
from functools import partial

from cloudtrain.basics import encoding
from cloudtrain.errors import CloudtrainError
from cloudtrain.recipes.site import Site, Step
from cloudtrain.records.needs import Order
from cloudtrain.transfer.manifest import hash_block

_SECONDS = 24 * 3600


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
                f"Can't get `data: {order.place}`. Correct what is named above, then run "
                "`cloudtrain up` again; a download carries on where it stopped."
            )

    for order in wanted:
        # Named by its source, and kept for the next project that needs it.
        kept = f"{site.facts.root}/data/{hash_block(order.identity.encode()).hex()}"
        folder = kept if order.downloads else site.expand(order.identity)
        if site.run(["test", f"{work}/{order.place}", "-ef", folder]).exit_code:
            yield Step(f"Getting {order.place}", partial(fetch, order, folder), True, "data")
