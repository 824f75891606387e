"""AWS errors, in each service's wire format."""

import json
import re
from xml.sax.saxutils import escape, unescape

from werkzeug import Response

# SDKs retry a status of 500 or more by themselves, here as on AWS.
STATUS = {
    "AccessDenied": 403,
    "AuthFailure": 401,
    "InsufficientInstanceCapacity": 500,
    "InternalError": 500,
    "InvalidAccessKeyId": 403,
    "InvalidClientTokenId": 403,
    "RequestLimitExceeded": 503,
    "SlowDown": 503,
    "UnauthorizedOperation": 403,
}
JSON = "application/x-amz-json-1.1"


class AwsError(Exception):
    def __init__(self, code, message="", status=None, headers=None):
        super().__init__(message)
        self.code = code
        self.message = message
        self.status = status or STATUS.get(code, 400)
        self.headers = headers

    @classmethod
    def of(cls, response):
        text = response.get_data(as_text=True)
        code = re.search(r'<Code>(.*?)<|"__type": "(.*?)"', text)
        message = re.search(r"<Message>(.*?)<", text)
        code = code[code.lastindex] if code else str(response.status_code)
        return cls(code, unescape(message[1]) if message else "", response.status_code)

    def response(self, service):
        error = f"<Error><Code>{self.code}</Code><Message>{escape(self.message)}</Message></Error>"
        match service:
            case "s3":
                body = error
            case "ec2":
                body = f"<Response><Errors>{error}</Errors><RequestID>rig</RequestID></Response>"
            case "autoscaling" | "iam" | "sts":
                body = f"<ErrorResponse>{error}<RequestId>rig</RequestId></ErrorResponse>"
            case _:
                body = json.dumps({"__type": self.code, "message": self.message})
                return Response(body, self.status, content_type=JSON)
        return Response(body, self.status, self.headers, content_type="text/xml")
