"""Signature Version 4, checked as AWS checks it."""

import hashlib
import hmac
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, quote

from tests.rig.errors import AwsError

ALGORITHM = "AWS4-HMAC-SHA256"
AUTHORIZATION = rf"{ALGORITHM} Credential=[^/]+/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
UNHASHED = ["UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"]
SKEW = timedelta(minutes=15)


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


def check(call, request, body, secret, token):
    """Refuse a request whose headers were not signed with these temporary credentials."""
    headers, s3 = request.headers, call.service == "s3"
    check_token(call, headers.get("X-Amz-Security-Token"), token)
    parts = re.fullmatch(AUTHORIZATION, headers["Authorization"])
    date = headers.get("X-Amz-Date", "")
    if not parts or not re.fullmatch(r"\d{8}T\d{6}Z", date):
        code = "AuthorizationHeaderMalformed" if s3 else "IncompleteSignature"
        raise AwsError(code, "The authorization header or the date is malformed.")
    if abs(datetime.fromisoformat(date) - datetime.now(UTC)) > SKEW:
        code = "RequestTimeTooSkewed" if s3 else "SignatureDoesNotMatch"
        raise AwsError(code, "The request's time is too far from the present.", 403)

    scope, signed, signature = parts[1], parts[2].split(";"), parts[3]
    needed = {"host", *(n.lower() for n, _ in headers if s3 and n.lower().startswith("x-amz-"))}
    if not needed.issubset(signed):
        message = "There were headers present in the request which were not signed"
        raise AwsError("AccessDenied", message)
    payload = s3_payload_hash(headers, body) if s3 else sha256(body)
    text = [ALGORITHM, date, scope, sha256(canonical(request, signed, payload).encode())]
    key = f"AWS4{secret}".encode()
    for part in [date[:8], call.region, call.service, "aws4_request", "\n".join(text)]:
        key = hmac.digest(key, part.encode(), "sha256")
    if key.hex() != signature:
        message = "The request signature we calculated does not match the signature you provided."
        raise AwsError("SignatureDoesNotMatch", message, 403)


def check_token(call, given, token):
    if given == token:
        return
    if given and call.service == "s3":
        raise AwsError("InvalidToken", "The provided token is malformed or otherwise invalid.")
    raise unknown_key(call)


def unknown_key(call):
    code = {
        "ec2": "AuthFailure",
        "s3": "InvalidAccessKeyId",
        **dict.fromkeys(["pricing", "servicequotas", "ssm"], "UnrecognizedClientException"),
    }.get(call.service, "InvalidClientTokenId")
    return AwsError(code, "The access key or security token in the request is invalid.")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def s3_payload_hash(headers, body):
    claimed = headers.get("X-Amz-Content-Sha256")
    if claimed is None:
        message = "Missing required header for this request: x-amz-content-sha256"
        raise AwsError("InvalidRequest", message)
    if claimed not in UNHASHED and claimed != sha256(body):
        message = "The provided 'x-amz-content-sha256' header does not match what was computed."
        raise AwsError("XAmzContentSHA256Mismatch", message)
    return claimed


def canonical(request, signed, payload):
    query = parse_qsl(request.query_string.decode(), keep_blank_values=True)
    query = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in query)
    lines = [request.method, quote(request.path), "&".join(map("=".join, query))]
    lines += [f"{name}:{' '.join(request.headers.get(name, '').split())}" for name in signed]
    return "\n".join([*lines, "", ";".join(signed), payload])
