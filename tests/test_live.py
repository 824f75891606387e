"""The journey on real AWS: `pytest -m live`. It rents a GPU twice, for about ten minutes each."""

import json
import os

import pytest

from tests.client import Client
from tests.test_tensorflow import from_template


@pytest.mark.live
@pytest.mark.timeout(3 * 3600)
def test_stop_give_back_and_resume_on_a_real_gpu(tmp_path):
    # The user's own state folder, so that `cloudtrain down` works if this test is killed.
    client = from_template(Client(tmp_path / "live", dict(os.environ)))
    client.configure(machine={"provider": "aws", "gpu": "any"})
    print(f"If this is cut short, run `cloudtrain down --discard` in {client.folder}")
    try:
        client("up", "--yes", timeout=3000)
        assert client.json("up")["gpus"]
        client("train", "--detach", "--", "--steps", "10000000")
        client.wait_for_log("step 200 ")
        step = client.json("stop")["saved_step"]
        client("fetch")
        client("down", timeout=3000)

        client("up", "--yes", timeout=3000)
        done = client("train", "--resume", "--", "--steps", step + 300)
        assert f"Resuming from step {step}\n" in done.out
        client("down", timeout=3000)
        assert json.loads((client.outputs / "metrics.json").read_text())["accuracy"] >= 0.95
    finally:
        client("down", "--discard", "--yes", timeout=3000)
