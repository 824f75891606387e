"""The endpoint in front of moto: who is calling, may they, and would AWS agree."""

import io
import json
import re
import threading
import traceback
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Response

from tests.rig import calls, images, network, permissions, refusals
from tests.rig.errors import JSON, AwsError
from tests.rig.faults import Faults
from tests.rig.launches import Launches, with_defaults

MOTO = DomainDispatcherApplication(create_backend_app)
ADMIN_KEY = "AKIARIGADMINISTRATOR"
CHECKIP_PATH = "/_checkip"  # No bucket can have this name.
UNKNOWN_KEY = {"ec2": "AuthFailure", "s3": "InvalidAccessKeyId"}


def check_presigned(query):
    if "AWSAccessKeyId" in query:
        message = "The authorization mechanism you have provided is not supported."
        raise AwsError("InvalidRequest", f"{message} Please use AWS4-HMAC-SHA256.")
    if "X-Amz-Expires" in query:
        life = timedelta(seconds=int(query["X-Amz-Expires"]))
        if life > timedelta(days=7):
            raise AwsError("AuthorizationQueryParametersError", "X-Amz-Expires is over a week")
        if datetime.fromisoformat(query["X-Amz-Date"]) + life < datetime.now(UTC):
            raise AwsError("AccessDenied", "Request has expired")


class Gateway:
    def __init__(self, account, fleet):
        self.calls = []
        self.faults = Faults()
        self.users = {}  # access key: policy
        self.crashes = []
        # moto is not safe for threads. S3 has a lock of its own so that an instance that is
        # being stopped can still save its work.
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
                response = self._answer(call, request, body)
        except AwsError as error:
            response = error.response(call.service)
        except Exception as error:
            self.crashes.append(error)
            response = AwsError("RigFailure", traceback.format_exc()).response(call.service)
        if response.status_code >= 400:
            code = re.search(r'<Code>(.*?)<|"__type": "(.*?)"', response.get_data(as_text=True))
            call.error = code[code.lastindex] if code else str(response.status_code)
        return response

    def _answer(self, call, request, body):
        if call.service == "s3":
            check_presigned(request.args)
        self._authorize(call)
        params = {**call.params, "Region": call.region}
        if call.action == "RunInstances":
            params["Zone"] = refusals.launch_zone(call, self._account.ec2(call.region))
        self.faults.check(call, params)

        if call.service == "ec2":
            return self._answer_ec2(call, request, body)
        if call.action == "GetParameter" and (
            reply := images.public_parameter(call.params["Name"], call.region)
        ):
            return Response(json.dumps(reply), content_type=JSON)
        return self._ask_moto(request, body)

    def _authorize(self, call):
        instances = {i.access_key: i for i in list(self._fleet.instances.values())}
        if call.access_key == ADMIN_KEY:
            call.caller = "admin"
        elif call.access_key in self.users:
            call.caller = "user"
            permissions.check(call, self._account, [self.users[call.access_key]])
        elif instance := instances.get(call.access_key):
            call.caller = instance.id
            permissions.check(call, self._account, instance.policies)
        elif call.access_key is None:
            raise AwsError("AccessDenied", "Access Denied")
        else:
            code = UNKNOWN_KEY.get(call.service, "InvalidClientTokenId")
            raise AwsError(code, "The access key in the request is invalid.")

    def _answer_ec2(self, call, request, body):
        ec2 = self._account.ec2(call.region)
        launching = call.action == "RunInstances"
        if launching and (reply := self._launches.repeat(call, ec2)):
            return Response(reply, content_type="text/xml")
        refusals.check(call, self._account)
        if launching:
            body = urlencode(with_defaults(call, ec2)).encode()

        response = self._ask_moto(request, body)
        reply = network.hide_addresses(response.get_data(as_text=True))
        if response.status_code == 200:
            if launching:
                reply = self._launches.record(call, reply)
                self._fleet.launch(call, request.host_url.rstrip("/"))
            elif call.action == "RebootInstances":
                self._fleet.reboot(call.values(r"InstanceId\.\d+"))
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
        return Response.from_app(MOTO, environ, buffered=True)
