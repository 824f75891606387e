"""The simulated AWS as a test sees it."""

import json
import os
import secrets
import threading
from datetime import UTC, datetime
from pathlib import Path

import boto3
import botocore.session
from botocore.config import Config

from tests import tools
from tests.rig.account import Account
from tests.rig.environment import without_proxy
from tests.rig.faults import Fault
from tests.rig.fleet import Fleet
from tests.rig.gateway import ADMIN_KEY, CHECKIP_PATH, Gateway
from tests.rig.server import Server

REGION = "us-east-1"


class Rig:
    """An empty account, served from threads of this process while the context is open.

    `env` holds a client's variables, `instances` maps ids to machines, and `calls` lists
    every request as a `Call`. `region` is the default everywhere, and decides the partition.
    """

    def __init__(self, folder, region=REGION):
        self.folder = Path(folder).resolve()
        self.region = region
        self._account = Account(region)
        self._fleet = Fleet(self.folder, self._account)
        self._gateway = Gateway(self._account, self._fleet)
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self.account = self._account.id
        self.instances = self._fleet.instances
        self.calls = self._gateway.calls

    def __enter__(self):
        for name in "sshd", "gcc":  # An install in the middle of a launch would time it out.
            tools.program(name)
        self.folder.mkdir(parents=True, exist_ok=True)
        config = self.folder / "aws-config"
        config.write_text("[default]\n")
        self._server = Server(self._gateway.handle)
        self.url = self._gateway.url = self._server.url
        self.env = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": ADMIN_KEY,
            "AWS_SECRET_ACCESS_KEY": "rig",
            "AWS_REGION": self.region,
            "AWS_DEFAULT_REGION": self.region,
            "AWS_CONFIG_FILE": str(config),
            "AWS_SHARED_CREDENTIALS_FILE": str(config),
            # These three override whatever `env` is laid over.
            "AWS_PROFILE": "default",
            "AWS_DEFAULT_PROFILE": "default",
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "CLOUDTRAIN_CHECKIP_URL": self.url + CHECKIP_PATH,
            **without_proxy(os.environ),
        }
        # An endpoint for one service wins over the general one.
        self.env |= {name: self.url for name in os.environ if name.startswith("AWS_ENDPOINT_URL_")}
        core = botocore.session.Session(session_vars={"profile": (None, None, None, None)})
        core.set_config_variable("config_file", str(config))
        core.set_config_variable("credentials_file", str(config))
        self._session = boto3.Session(botocore_session=core)
        self._watcher.start()
        return self

    def __exit__(self, kind, *_):
        self._closing.set()
        self._watcher.join()
        self._server.close()
        with self._gateway.lock:
            self._fleet.close()
            self._account.close()
        if self._gateway.crashes and kind is None:
            raise ExceptionGroup("the rig itself failed", self._gateway.crashes)

    def _watch(self):
        while not self._closing.wait(0.05):
            with self._gateway.noting_crashes():
                self._gateway.tick()

    def client(self, service, region=None, env=None):
        """A boto3 client that never retries: the administrator's, or that of `env`'s user."""
        return self._session.client(
            service,
            region or self.region,
            endpoint_url=self.url,
            aws_access_key_id=(env or self.env)["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key="rig",
            config=Config(
                retries={"total_max_attempts": 1},
                proxies={},
                signature_version="s3v4" if service == "s3" else None,
            ),
        )

    def leaked(self):
        """What still costs money."""
        with self._gateway.lock:
            return self._account.billable()

    def leftovers(self):
        """Everything made and not removed, billable or not."""
        with self._gateway.lock:
            return self._account.billable() + self._account.free()

    @property
    def client_address(self):
        """Where the client seems to be, to the check-ip URL and to security groups."""
        return self._fleet.client_address

    @client_address.setter
    def client_address(self, address):
        with self._gateway.lock:
            self._fleet.client_address = address
            self._fleet.follow_records()

    @property
    def after_call(self):
        """A function that gets each `Call` once it has taken effect, before the reply is sent."""
        return self._gateway.after_call

    @after_call.setter
    def after_call(self, function):
        self._gateway.after_call = function

    def desired(self):
        """How many machines all Auto Scaling groups want."""
        with self._gateway.lock:
            return sum(group.desired for group in self._account.groups.values())

    def interrupt(self, notice=None):
        """Cut the one running spot instance's power, now or after a notice of so many seconds."""
        with self._gateway.lock:
            return self._fleet.interrupt(notice)

    def list_late(self, seconds):
        """EC2 denies knowing each instance launched from now on, for that long."""
        self._fleet.listing_delay = seconds

    def set_price(self, instance_type, price, region=None):
        """Set an hour's on-demand price. With None the Pricing API has no such product."""
        with self._gateway.lock:
            self._fleet.prices.changed[instance_type, region or self.region] = price
            self._fleet.meter.read()

    def set_spot_price(self, price, instance_type=None, zone=None):
        """Set an hour's price in every pool that matches. With None they have no history."""
        with self._gateway.lock:
            self._fleet.prices.spot_rules.append((price, instance_type, zone, datetime.now(UTC)))
            self._fleet.meter.read()

    def billed(self):
        """What the instances' running time has cost so far, with no minimum and no disks."""
        with self._gateway.lock:
            return self._fleet.meter.read()

    def set_quota(self, code, vcpus, region=None):
        self._gateway.quotas.changed[code, region or self.region] = vcpus

    def fail(self, action, code, message="", times=None, when=None, status=None):
        """Answer `action` with an error: always, or `times` times, counting an SDK's retries.

        "*" is any action. `when` is given the call's parameters, with "Region", "Service",
        "Action", "Caller" and for a launch "Zone" added. A group's launches count as RunInstances,
        with the caller "autoscaling", but are not in `calls`.
        """
        self._gateway.faults.waiting.append(Fault(action, code, message, times, when, status))

    def clear_faults(self):
        self._gateway.faults.waiting.clear()

    def delete_default_vpc(self, region=None):
        with self._gateway.lock:
            self._account.delete_default_vpc(region or self.region)

    def enforce_policy(self, document):
        """The variables of a new user who has only this policy (a dict, or JSON)."""
        key = "AKIA" + secrets.token_hex(8).upper()
        self._gateway.users[key] = json.loads(document) if isinstance(document, str) else document
        return {**self.env, "AWS_ACCESS_KEY_ID": key}
