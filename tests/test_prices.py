"""Prices, quotas, and the order in which places are tried."""

import re
import subprocess
import sys

import pytest

from cloudtrain.infra import prices
from cloudtrain.spending.money import parse_money
from tests.on_aws import calls, on
from tests.rig import Rig


def plan(client, **keys):
    return " ".join(on(client, **keys).json("up", "--dry-run")["plan"])


def test_a_price_is_todays_or_dated_or_unknown(on_aws, rig):
    rig.fail("GetProducts", "AccessDeniedException")
    assert "$0.526 an hour by the prices of 2026-01-21" in plan(on_aws, instance_type="g4dn.xlarge")
    cpu = {"instance_type": "m5.large", "gpu": "none"}
    assert "at an unknown price" in plan(on_aws, **cpu)
    assert "budget can't be kept" in on_aws("up", "--yes", "--budget", "5", code=2).err

    rig.clear_faults()
    rig.set_price("m5.large", 0.25)
    assert re.search(r"at \$0.25 an hour .*at most \$18.00", plan(on_aws, **cpu))
    asked = len(calls(rig, "GetProducts"))
    assert "$0.25 an hour" in plan(on_aws, **cpu) and len(calls(rig, "GetProducts")) == asked
    assert rig.leftovers() == []


def test_it_tries_the_cheapest_first_and_lists_every_attempt(on_aws, rig):
    rig.set_quota("L-DB2E81BA", 0, "us-east-1")
    rig.fail(
        "*",
        "UnauthorizedOperation",
        when=lambda p: (p["Region"], p["Service"]) == ("eu-west-1", "ec2"),
    )
    rig.set_price("g4dn.2xlarge", 0.1, "us-west-2")

    def full(launch):
        return launch["InstanceType"] == "g4dn.2xlarge" or launch["Zone"].endswith("a")

    rig.fail("RunInstances", "InsufficientInstanceCapacity", when=full)
    said = on(on_aws, regions=["eu-west-1", "us-east-1", "us-west-2"])("up", "--yes").err
    assert re.search(r"may not call \w+.*\n +any type in eu-west-1", said)
    assert re.search(r'"Running On-Demand G and VT instances".* 4 free vCPUs.*L-DB2E81BA', said)
    assert re.search(
        r"no capacity\n +g4dn.2xlarge in us-west-2a, .*\n +g4dn.xlarge in us-west-2a\n", said
    )
    assert "Ready: the g4dn.xlarge in us-west-2" in said
    assert {call.region for call in calls(rig, "CreateBucket")} == {"us-west-2"}


@pytest.mark.slow
def test_regions_take_turns_by_price_and_a_total_failure_leaves_nothing(on_aws, rig):
    rig.set_price("g4dn.xlarge", 0.6, "us-east-1")
    rig.fail("RunInstances", "InsufficientInstanceCapacity")
    refusal = on(on_aws, gpu="T4", regions=["us-east-1", "us-west-2"])("up", "--yes", code=1).err
    tried = [(c.params["InstanceType"][5:], c.region[3:7]) for c in calls(rig, "RunInstances")]
    order = [("xlarge", "west"), ("xlarge", "east"), ("2xlarge", "east"), ("2xlarge", "west")]
    assert list(dict.fromkeys(tried)) == order
    assert "g4dn.2xlarge in us-east-1a" in refusal and rig.leftovers() == []


@pytest.mark.parametrize(
    ("spot", "quota"), [(False, "Running On-Demand G and VT"), (True, "All G and VT Spot")]
)
def test_a_quota_that_only_the_launch_reveals_is_named(on_aws, rig, spot, quota):
    rig.fail("GetServiceQuota", "AccessDeniedException")
    for code in ("L-DB2E81BA", "L-3819A6DF"):
        rig.set_quota(code, 0)
    refusal = on(on_aws, spot=spot)("up", "--yes", code=1).err
    assert quota in refusal and "4 free vCPUs" in refusal and "region=us-east-1" in refusal
    assert rig.leftovers() == [] and on_aws.json("status")["machine"]["state"] == "none"


@pytest.mark.slow
@pytest.mark.parametrize("spot", [True, False])
def test_china_has_its_own_names_and_currency(client, tmp_path, cleanup, spot):
    rig = cleanup.enter_context(Rig(tmp_path / "china", region="cn-north-1"))
    client.env.update(rig.env)
    on(client.with_trainer(limits={"budget": "$20"}), spot=spot)
    assert "priced in CNY" in client("up", "--yes", code=2).err
    said = client.configure(limits={"budget": "200元"})("run", "--yes").err
    assert "at most ¥" in said and "cost about ¥" in said and "$" not in said
    assert any(
        call.params["Key"].startswith("snapshots/") and not call.error
        for call in calls(rig, "PutObject")
    )
    assert client.steps() == [1, 2, 3] and rig.leftovers() == []
    assert "China's alone" in on(client, regions=["cn-north-1", "us-east-1"])("up", code=2).err


def test_the_script_refreshes_a_snapshot(on_aws, rig, tmp_path):
    file = tmp_path / "prices.csv"
    prices.write_table(file, {("g5.xlarge", "sa-east-1"): prices.Price(1.7, "USD", "2026-01-21")})
    rig.set_price("g4dn.xlarge", 0.4)
    command = [sys.executable, "-m", "cloudtrain.infra.refresh_prices", "--file", file, "us-east-1"]
    subprocess.run(command, env=on_aws.env, check=True)
    table = prices.read_table(file)
    assert table["g4dn.xlarge", "us-east-1"].amount == 0.4
    assert table["data-out", "us-east-1"].is_current
    assert table["g5.xlarge", "sa-east-1"].date == "2026-01-21"


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("20", (20, None)),
        ("$ 2.50", (2.5, "USD")),
        ("20 usd", (20, "USD")),
        ("￥1.88/小时", (1.88, "CNY")),
        ("２０元", (20, "CNY")),
        (".5 / h", (0.5, None)),
        *((text, None) for text in ("2,5", "0", "-3", "1e3", "20 pesos", "$5€", "5/day", "nan")),
    ],
)
def test_amounts_as_people_type_them(text, meant):
    if meant:
        assert parse_money(text) == meant
    else:
        with pytest.raises(ValueError, match="expected an amount"):
            parse_money(text)
