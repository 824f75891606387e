"""Refresh the packaged prices: `python -m cloudtrain.infra.refresh_prices [--file F] [REGION...]`.

Credentials work in one partition, so China's regions need a run of their own.
"""

import argparse
import sys
from pathlib import Path

from cloudtrain.basics import aws_errors
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra import catalog, prices
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.regions import in_china


def refresh(file: Path, regions: list[str]) -> None:
    table = prices.read_table(file)
    types = (kind.name for kind in catalog.rentable())
    items = sorted({prices.DATA_OUT, *types, *(item for item, _ in table)})
    for region in regions or sorted({r for _, r in table if not in_china(r)}):
        with aws_errors.explained():
            answers = prices.ask(Cloud(region), items, {region})
            found = {key: price for answer in answers for key, price in answer.items()}
        table |= found
        prices.write_table(file, table)
        print(f"{region}: {len(found)} prices")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, default=prices.SNAPSHOT)
    parser.add_argument("regions", nargs="*")
    try:
        refresh(**vars(parser.parse_args()))
    except CloudtrainError as error:
        sys.exit(str(error))
