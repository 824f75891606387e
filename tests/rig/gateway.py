"""The endpoint in front of moto: who is calling, may they, and would AWS agree."""

import contextlib
import io
import re
import threading
import traceback
from urllib.parse import urlencode

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response

from tests.rig import (
    autoscaling,
    calls,
    images,
    listings,
    network,
    permissions,
    placement,
    price_list,
    refusals,
    regions,
    signatures,
    spot_history,
    wire,
)
from tests.rig.errors import AwsError
from tests.rig.faults import Faults
from tests.rig.launches import Launches, template_data, with_defaults
from tests.rig.quotas import Quotas
from tests.rig.waiting import wait_for

MOTO = DomainDispatcherApplication(create_backend_app)
ADMIN_KEY = "AKIARIGADMINISTRATOR"
CHECKIP_PATH = "/_checkip"  # No bucket can have this name.
FORM = "application/x-www-form-urlencoded"
INSTANCE_IDS = r"InstanceId\.\d+"


class Gateway:
    def __init__(self, account, fleet):
        self.url = None
        self.calls = []
        self.after_call = None
        self.faults = Faults()
        self.quotas = Quotas()
        self.users = {}  # access key: policy
        self.crashes = []
        # moto is not safe for threads. S3 has a lock of its own so that a transfer need not
        # wait for a machine to boot.
        self.lock = threading.RLock()
        self._s3_lock = threading.RLock()
        self._account = account
        self._fleet = fleet
        self._launches = Launches()

    def handle(self, request):
        if request.path == CHECKIP_PATH:
            return Response(f"{self._fleet.client_address}\n")
        body = request.get_data()
        call = calls.parse(request, body)
        self.calls.append(call)
        try:
            with self._s3_lock if call.service == "s3" else self.lock:
                self._authorize(call, request, body)
                response = self._answer(call, request, body)
            self._wait_for_power_off(call)
        except AwsError as error:
            response = error.response(call.service)
        except Exception as error:
            self.crashes.append(error)
            response = AwsError("RigFailure", traceback.format_exc()).response(call.service)
        if response.status_code >= 400:
            call.error = AwsError.of(response).code
        if after_call := self.after_call:
            with self.noting_crashes():
                after_call(call)
        return response

    @contextlib.contextmanager
    def noting_crashes(self):
        """Keep a thread's exception for the test to see."""
        try:
            yield
        except Exception as error:
            self.crashes.append(error)

    def tick(self):
        """Do what AWS does with nobody calling."""
        with self.lock:
            self._fleet.follow_machines()
            for key, group in list(self._account.groups.items()):
                group.act(self._fleet, self._launch_for_group)
                if group.gone:
                    del self._account.groups[key]

    def _launch_for_group(self, call):
        scope = f"{ADMIN_KEY}/20260101/{call.region}/ec2/aws4_request"
        request = Request.from_values(
            base_url=self.url,
            method="POST",
            content_type=FORM,
            headers={"Authorization": f"{signatures.ALGORITHM} Credential={scope}, Signature=0"},
        )
        response = self._answer(call, request, b"")
        if response.status_code != 200:
            raise AwsError.of(response)
        return self._fleet.instances[re.search(r"<instanceId>(.*?)<", response.get_data(True))[1]]

    def _wait_for_power_off(self, call):
        """Answer a stop once it is over, but leave the lock free for the machine's last calls."""

        def over():
            with self.lock:
                return not names & self._fleet.powering_off.keys()

        if call.changes and (names := set(call.values(INSTANCE_IDS)) - {call.caller}):
            wait_for(over, "a machine to power off")

    def _authorize(self, call, request, body):
        if call.service == "s3":
            signatures.check_presigned(request.args)
        if call.access_key is None:
            raise AwsError("AccessDenied", "Access Denied")
        if regions.partition(call.region) != self._account.partition:
            raise signatures.unknown_key(call)

        instances = {i.access_key: i for i in list(self._fleet.instances.values())}
        if call.access_key == ADMIN_KEY:
            call.caller = "admin"
        elif call.access_key in self.users:
            call.caller = "user"
            permissions.check(call, self._account, [self.users[call.access_key]])
        elif instance := instances.get(call.access_key):
            call.caller = instance.id
            if "Authorization" in request.headers:
                signatures.check(call, request, body, instance.secret_key, instance.token)
                refusals.check_bucket_region(call, self._account)
            permissions.check(call, self._account, instance.policies)
        else:
            raise signatures.unknown_key(call)

    def _answer(self, call, request, body):
        account, prices = self._account, self._fleet.prices
        params = {**call.params, "Region": call.region}
        params |= {"Service": call.service, "Action": call.action, "Caller": call.caller}
        if call.action == "RunInstances":
            params["Zone"] = refusals.launch_zone(call, account.ec2(call.region))
        self.faults.check(call, params)
        if call.service in ("autoscaling", "ec2", "s3", "ssm"):
            account.used_regions |= {call.region}

        match call.service, call.action:
            case "autoscaling", _:
                return autoscaling.answer(call, account)
            case "ec2", "DescribeRegions":
                return listings.describe_regions(call, account)
            case "ec2", "DescribeSpotPriceHistory":
                return spot_history.describe(call, prices)
            case "ec2", action if "PlacementGroup" in action:
                return placement.answer(call, account.placement_groups)
            case "ec2", _:
                return self._answer_ec2(call, request, body)
            case "pricing", "GetProducts":
                return price_list.get_products(call, prices)
            case "s3", "ListBuckets":
                return listings.list_buckets(call, account)
            case "servicequotas", "GetServiceQuota":
                return self.quotas.get(call, account)
            case "ssm", "GetParameter":
                if reply := images.public_parameter(call.params["Name"], call.region):
                    return wire.json_reply(reply)
            case "ssm", "PutParameter":
                refusals.check_parameter(call)
        return self._ask_moto(request, body)

    def _answer_ec2(self, call, request, body):
        ec2 = self._account.ec2(call.region)
        launching = call.action == "RunInstances"
        if launching and (reply := self._launches.repeat(call, ec2)):
            return Response(reply, content_type="text/xml")
        for name in self._fleet.unlisted().intersection(call.params.values()):
            if name in call.values(r"(Instance|Resource)Id(\.\d+)?"):
                raise refusals.unknown_instance(name)
        refusals.check(call, self._account)
        self.quotas.check_call(call, ec2)
        if launching:
            zone = refusals.launch_zone(call, ec2)
            cluster = placement.of_launch(call, self._account.placement_groups, zone)
            body = urlencode(with_defaults(call, ec2)).encode()

        listing = call.action in ("DescribeInstances", "DescribeInstanceStatus")
        with self._fleet.hiding_unlisted(ec2) if listing else contextlib.nullcontext():
            response = self._ask_moto(request, body)
        reply = network.hide_addresses(response.get_data(as_text=True))
        if response.status_code == 200:
            if launching:
                reply = self._launches.record(call, reply)
                self._fleet.launch(call, self.url)
                if cluster:
                    names = re.findall(r"<instanceId>(.*?)<", reply)
                    cluster.members += map(ec2.get_instance, names)
            elif call.action == "CreateLaunchTemplate":
                self._account.template(call.region, call.params).run_params = template_data(call)
            elif call.action == "RebootInstances":
                self._fleet.reboot(call.values(INSTANCE_IDS))
            self._fleet.follow_records()
        response.set_data(reply)
        return response

    def _ask_moto(self, request, body):
        environ = {
            **request.environ,
            "wsgi.input": io.BytesIO(body),
            "CONTENT_LENGTH": str(len(body)),
            "HTTP_X_MOTO_ACCOUNT_ID": self._account.id,
        }
        environ.pop("HTTP_TRANSFER_ENCODING", None)
        if request.method == "PUT" and request.mimetype == FORM:
            # curl calls any data a form. S3 stores it all the same, where moto would drop it.
            environ["CONTENT_TYPE"] = "binary/octet-stream"
        return Response.from_app(MOTO, environ, buffered=True)
