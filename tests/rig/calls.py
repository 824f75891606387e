"""What an HTTP request asks of AWS."""

import json
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

# Query key: the operation on it is the method's verb followed by this.
BUCKET_PARTS = {
    "encryption": "BucketEncryption",
    "lifecycle": "BucketLifecycleConfiguration",
    "location": "BucketLocation",
    "ownershipControls": "BucketOwnershipControls",
    "policy": "BucketPolicy",
    "publicAccessBlock": "PublicAccessBlock",
    "tagging": "BucketTagging",
    "versioning": "BucketVersioning",
}
# (method, query key): operation. The first match wins.
BUCKET_OPERATIONS = {
    **{
        (verb.upper(), key): verb + part
        for key, part in BUCKET_PARTS.items()
        for verb in ("Get", "Put", "Delete")
    },
    ("POST", "delete"): "DeleteObjects",
    ("GET", "uploads"): "ListMultipartUploads",
    ("GET", "versions"): "ListObjectVersions",
    ("GET", "list-type"): "ListObjectsV2",
    ("GET", None): "ListObjects",
    ("HEAD", None): "HeadBucket",
    ("PUT", None): "CreateBucket",
    ("DELETE", None): "DeleteBucket",
}
OBJECT_OPERATIONS = {
    ("POST", "uploads"): "CreateMultipartUpload",
    ("PUT", "uploadId"): "UploadPart",
    ("POST", "uploadId"): "CompleteMultipartUpload",
    ("DELETE", "uploadId"): "AbortMultipartUpload",
    ("GET", "uploadId"): "ListParts",
    ("GET", "tagging"): "GetObjectTagging",
    ("PUT", "tagging"): "PutObjectTagging",
    ("GET", None): "GetObject",
    ("HEAD", None): "HeadObject",
    ("PUT", None): "PutObject",
    ("DELETE", None): "DeleteObject",
}


@dataclass
class Call:
    service: str
    action: str
    region: str
    # As on the wire, so EC2's are flat: "NetworkInterface.1.SubnetId". S3's hold Bucket and Key.
    params: dict = field(repr=False)
    access_key: str | None = field(repr=False)
    caller: str | None = None  # "admin", "user" or an instance's id
    error: str | None = None  # the code that the caller got

    @property
    def changes(self):
        """Whether this kind of call changes something. It may still have been refused."""
        reads = self.action.startswith(("Describe", "Get", "Head", "List"))
        return not reads and self.params.get("DryRun") != "true"

    @property
    def wants_spot(self):
        return self.params.get("InstanceMarketOptions.MarketType") == "spot"

    def values(self, pattern):
        """The values of the parameters whose names match."""
        return [value for name, value in self.params.items() if re.fullmatch(pattern, name)]

    def value(self, pattern):
        return next(iter(self.values(pattern)), None)


def parse(request, body):
    signed = re.search(r"Credential=([^,\s]+)", request.headers.get("Authorization", ""))
    scope = signed[1] if signed else request.args.get("X-Amz-Credential")
    if scope and scope.count("/") == 4:
        access_key, _, region, service, _ = scope.split("/")
    else:
        access_key, region, service = None, "us-east-1", "s3"

    if service == "s3":
        action, params = parse_s3(request, body)
    elif target := request.headers.get("X-Amz-Target"):
        action, params = target.rpartition(".")[2], json.loads(body)
    else:
        params = request.args.to_dict() | dict(parse_qsl(body.decode(), keep_blank_values=True))
        action = params.get("Action", "Unknown")
    return Call(service, action, region, params, access_key)


def parse_s3(request, body):
    bucket, _, key = request.path[1:].partition("/")
    if not bucket:
        return "ListBuckets", request.args.to_dict()
    operations = OBJECT_OPERATIONS if key else BUCKET_OPERATIONS
    matches = (
        name
        for (method, part), name in operations.items()
        if method == request.method and (part is None or part in request.args)
    )
    action = next(matches, "Unknown")
    params = {**request.args.to_dict(), "Bucket": bucket, "Key": key}
    if action == "DeleteObjects":
        params["Keys"] = re.findall(r"<Key>(.*?)</Key>", body.decode())
    return action, params
