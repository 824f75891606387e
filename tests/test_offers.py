"""`offers`: from the snapshot, and from the simulated AWS."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from moto.ec2.models.instance_types import INSTANCE_TYPES

from cloudtrain import Project
from cloudtrain.config import load_config
from cloudtrain.errors import UsageError
from cloudtrain.infra import catalog, prices
from cloudtrain.infra.offers import wanted_types
from cloudtrain.verbs.offers import words
from tests.on_aws import calls

SNAPSHOT = prices.read_table(prices.SNAPSHOT)
SMALLEST = SNAPSHOT["g4dn.xlarge", "us-east-1"]


@pytest.fixture
def offers(client, monkeypatch):
    """The Python API, for the client's user."""
    monkeypatch.setattr("os.environ", client.env)
    monkeypatch.chdir(client.folder)
    return Project.offers


def column(rows, name):
    return [row[name] for row in rows]


def test_with_no_account_it_answers_from_the_snapshot(client):
    rows = client.json("offers")
    assert column(rows, "price_per_hour") == sorted(
        price.amount for (_, region), price in SNAPSHOT.items() if region == "us-east-1"
    )
    assert set(column(rows, "spot_price")) == {None}
    done = client("offers", "--gpu", "t4")
    assert re.search(
        rf"g4dn.xlarge +1x T4 +16 +4 +us-east-1 +\${SMALLEST.amount} +unknown", done.out
    )
    assert SMALLEST.date in done.out and "No AWS credentials" in done.err


def test_with_no_credentials_it_opens_no_connection(client):
    program = (
        "import os, sys\n"
        "uses = ('socket.connect', 'socket.getaddrinfo')\n"
        "sys.addaudithook(lambda event, _: event in uses and os._exit(9))\n"
        "from cloudtrain import Project\n"
        "print(Project.offers()[0].region, 'boto3' in sys.modules)"
    )
    env = client.env | {
        "AWS_EC2_METADATA_DISABLED": "false",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": "http://127.0.0.1:1",
    }

    def run():
        return subprocess.check_output([sys.executable, "-c", program], env=env, cwd=client.folder)

    assert run() == b"us-east-1 False\n"
    (folder := Path(env["HOME"], ".aws")).mkdir()
    (folder / "config").write_text("[default]\nregion = eu-west-2\n")
    assert run() == b"eu-west-2 True\n"


def test_up_takes_each_gpu_that_is_listed(tmp_path):
    def types(gpu):
        (file := tmp_path / "cloudtrain.yaml").write_text(
            f"run: x\nmachine:\n  provider: aws\n  gpu: {gpu}\n"
        )
        return wanted_types(load_config(file))

    kinds = {kind.name: kind for kind in catalog.rentable()}
    for kind in kinds.values():
        taken = kinds[types(f"NVIDIA {kind.gpu}:{kind.number}")[-1]]
        assert (taken.gpu, taken.number) == (kind.gpu, kind.number)
    assert types("Rubin") == ["p7-rubin.48xlarge"]
    assert types("tesla v100") == ["p3.2xlarge", "p3dn.24xlarge"]
    assert types("any") == [f"{g}.{n}xlarge" for g in ("g4dn", "g6", "g5") for n in ("", 2)]


def test_the_catalog_is_what_ec2_describes():
    kinds = {kind.name: kind for kind in catalog.rentable()}
    for name, kind in kinds.items():
        described = INSTANCE_TYPES[name]
        (card,) = described["GpuInfo"]["Gpus"]
        assert (card["Manufacturer"], card["Count"]) == ("NVIDIA", kind.number)
        assert card["Name"].replace(" Server", "") == kind.gpu
        assert card["MemoryInfo"]["SizeInMiB"] / 1024 == pytest.approx(kind.gpu_memory, rel=0.08)
        assert described["VCpuInfo"]["DefaultVCpus"] == kind.vcpus
        assert described["ProcessorInfo"]["SupportedArchitectures"] == ["x86_64"]
    assert not [name for name in kinds if name.startswith(("p2.", "p3.", "g3", "g5g", "g6f"))]
    assert {item for item, _ in SNAPSHOT} - {prices.DATA_OUT} <= kinds.keys()


@pytest.mark.parametrize(
    ("options", "cheapest"),
    [
        ({"gpu": "NVIDIA a10g"}, "g5.xlarge"),
        ({"gpu": "rtx-pro6000"}, "g7e.2xlarge"),
        ({"gpu": "l4:4"}, "g6.12xlarge"),
        ({"gpu": "any", "count": 5}, "g4dn.metal"),
        ({"gpu_memory": "24GB"}, "g6.xlarge"),
        ({"gpu_memory": 24.5, "region": "US-East-2"}, "g6e.xlarge"),
    ],
)
def test_filters_as_people_type_them(offers, options, cheapest):
    assert offers(**options)[0].instance_type == cheapest


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"gpu": "K80"}, "retired.*--gpu T4"),
        ({"region": ["eu-centrl-1"]}, "Did you mean `eu-central-1`"),
        ({"gpu_memory": "lots"}, "--gpu-memory: expected gigabytes"),
        ({"count": 0}, "--count: expected"),
        ({"hours": -3}, "--hours: expected"),
        ({"hours": float("nan")}, "--hours: expected"),
        ({"buy": "1,5"}, "--buy: expected"),
        ({"buy": "€1500"}, "in EUR, but the prices are in USD"),
        ({"buy": 1500, "electricity": "0.6元"}, "--electricity is in CNY"),
        ({"watts": 300}, "Add --buy"),
    ],
)
def test_a_wrong_value_is_explained(offers, options, advice):
    with pytest.raises(UsageError, match=advice):
        offers(**options)


def test_a_wrong_gpu_exits_2_and_an_empty_list_does_not(client):
    assert "Did you mean `A10G`" in client("offers", "--gpu", "a10", code=2).err
    done = client("offers", "--json", "--gpu", "T4", "--gpu-memory", "24")
    assert done.out == "[]\n" and "lower --gpu-memory to 16" in done.err


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"count": 9}, "lower --count to 8"),
        ({"count": 9, "gpu_memory": 999}, "more than one of --gpu-memory, --count"),
        ({"gpu": "H100", "region": "eu-west-1"}, "--region all`.*change --gpu to one of T4"),
        ({"region": "ca-west-1"}, "ask with AWS credentials"),
    ],
)
def test_an_empty_list_says_what_to_loosen(offers, capsys, options, advice):
    assert offers(**options) == []
    assert re.search(advice, capsys.readouterr().err)


def test_the_projects_regions_come_before_the_profiles(client, offers, capsys):
    client.env["AWS_DEFAULT_REGION"] = "eu-west-2"
    client.configure(run="true", machine={"provider": "aws", "regions": ["us-west-2", "eu-west-1"]})
    assert {each.region for each in offers()} == {"us-west-2", "eu-west-1"}
    assert {each.region for each in offers(region="sa-east-1")} == {"sa-east-1"}
    client.configure(stak="tensorflow")
    assert {each.region for each in offers()} == {"eu-west-2"}
    assert "config has a mistake" in capsys.readouterr().err


def test_yuan_and_dollars_are_kept_apart(offers):
    found = offers(region="all", buy="$1500")
    assert len(found) == len([key for key in SNAPSHOT if key[0] != prices.DATA_OUT])
    assert found == sorted(found, key=lambda each: (each.currency == "CNY", each.price_per_hour))
    assert {each.owning.pays_off for each in found if each.currency == "CNY"} == {None}
    assert "not converted" in words(found)
    assert "¥0.60 a kWh" in " ".join(words(offers(region="cn-north-1", buy=12000)).split())


def test_a_job_and_a_purchase_are_reckoned(client, offers):
    flags = ["--gpu=T4", "--hours=2d", "--buy=$1,500", "--watts=500", "--electricity=0.20/kWh"]
    row = client.json("offers", *flags)[0]
    hours = 1500 / (SMALLEST.amount - 0.5 * 0.2)
    assert row["job_cost"] == pytest.approx(48 * SMALLEST.amount)
    assert row["owning"]["after_hours"] == pytest.approx(hours)
    assert row["owning"]["after_months"] == pytest.approx(hours / 48)

    for length in (None, "60d"):  # no month has more hours than the clock gives it
        free = offers(buy=1500, electricity=0, hours=length)[0].owning
        assert free.after_months == pytest.approx(1500 / SMALLEST.amount / 730)
    dear = words(offers(gpu="T4", buy=1500, watts=2000, electricity=0.3))
    assert re.search(r"g4dn.xlarge .* never +never\ng4dn.2xlarge .*\d\n", dear)
    assert "2000 W (--watts) at $0.30 a kWh (--electricity)" in " ".join(dear.split())


@pytest.mark.parametrize("region", ["us-east-1", "all"])
@pytest.mark.parametrize(
    "sums", [{}, {"hours": "52w"}, {"buy": 400_000}, {"hours": 0.1, "buy": 999_999_999}]
)
def test_every_view_fits_80_columns(offers, region, sums):
    text = words(offers(region=region, **sums))
    assert max(map(len, text.splitlines())) <= 80 and "us-east-1" in text


def test_with_credentials_the_prices_are_todays(on_aws, rig):
    rig.set_price("g4dn.2xlarge", 0.3)
    rig.set_spot_price(0.05, "g4dn.4xlarge", "us-east-1b")
    rig.set_spot_price(None, "g4dn.xlarge")
    flags = ("--gpu", "T4", "--region", "us-east-1", "--region", "us-west-2")
    rows = on_aws.json("offers", *flags)
    assert (rows[0]["instance_type"], rows[0]["price_per_hour"]) == ("g4dn.2xlarge", 0.3)
    types = len(set(column(rows, "instance_type")))
    assert len(rows) == 2 * types and len(rig.calls) == types + 4

    rows = on_aws.json("offers", "--spot", "--hours", "10", *flags)
    assert (rows[0]["instance_type"], rows[0]["job_cost"]) == ("g4dn.4xlarge", 0.5)
    assert (rows[-1]["instance_type"], rows[-1]["price_per_hour"]) == ("g4dn.xlarge", None)
    assert len(calls(rig, "GetProducts")) == types

    rig.fail("GetProducts", "AccessDeniedException")
    rig.fail("*", "UnauthorizedOperation", when=lambda call: call["Region"] == "us-west-2")
    done = on_aws("offers", "--gpu-memory", "32", "--count", "8", *flags[2:])
    assert "no answer for us-west-2" in done.err and SMALLEST.date in done.out
    assert re.search(r"p4d.24xlarge .* us-west-2 +\$[\d.]+ +unknown", done.out)
    assert re.search(r"p3dn.24xlarge .* us-east-1 +unknown +\$", done.out)
    assert len(calls(rig, "GetProducts")) < types + 10  # it gave up early


@pytest.mark.slow
def test_all_regions_are_asked_where_the_account_can(on_aws, rig):
    rig.set_price("g6.xlarge", 0.1, "us-west-2")
    rows = on_aws.json("offers", "--region", "all")
    assert (rows[0]["region"], rows[0]["price_per_hour"]) == ("us-west-2", 0.1)
    live = {row["region"] for row in rows if row["spot_price"]}
    assert live == {"eu-west-1", "us-east-1", "us-west-2"} < set(column(rows, "region"))
    assert len(calls(rig, "GetProducts")) <= len(catalog.rentable())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}, "Can't reach AWS"),
        ({"AWS_PROFILE": "gone"}, "(gone) could not be found"),
    ],
)
def test_with_no_answer_it_falls_back_on_the_snapshot(client, settings, cause):
    client.env.update(settings)
    done = client("offers")
    assert cause in done.err and SMALLEST.date in done.out and "g4dn.xlarge" in done.out
