"""Usage: aws.py get KEY FILE | introduce | limits | stop

The few calls that a machine makes without the agent. A bare image has no AWS tools, and Ubuntu
22.04's curl can't sign for S3; but every image has the Python that cloud-init runs on.
"""

import contextlib
import hashlib
import hmac
import json
import os
import re
import shutil
import subprocess
import sys
import time
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

OWN = Path(__file__).parent
FAILURES = (OSError, HTTPException)


def ask(method: str, url: str, headers: dict[str, str], body: bytes | None = None) -> HTTPResponse:
    direct, request = build_opener(ProxyHandler({})), Request(url, body, headers, method=method)
    for pause in (1, 2, 0):
        try:
            answer: HTTPResponse = direct.open(request, timeout=10)
            break
        except FAILURES as error:
            if not pause or getattr(error, "code", 500) < 500:
                raise
            time.sleep(pause)
    return answer


def metadata(path: str) -> str:
    base, header = f"{SETTINGS['METADATA'].rstrip('/')}/latest", "X-aws-ec2-metadata-token"
    token = ask("PUT", f"{base}/api/token", {f"{header}-ttl-seconds": "60"}).read().decode()
    return ask("GET", f"{base}/meta-data/{path}", {header: token}).read().decode()


def signed(service: str, method: str, url: str, body: bytes = b"") -> HTTPResponse:
    """Signature Version 4, for an address with a plain path and no query."""
    keys = json.loads(metadata(f"iam/security-credentials/{SETTINGS['NAME']}"))
    now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
    headers = {
        "content-type": "text/plain" if service == "s3" else "application/x-www-form-urlencoded",
        "host": urlsplit(url).netloc,
        "x-amz-content-sha256": digest,
        "x-amz-date": now,
        "x-amz-security-token": keys["Token"],
    }
    names, scope = ";".join(headers), f"{now[:8]}/{SETTINGS['REGION']}/{service}/aws4_request"
    lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
    request = "\n".join([method, urlsplit(url).path, "", lines, names, digest])
    text = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(request.encode()).hexdigest()])
    key = f"AWS4{keys['SecretAccessKey']}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys['AccessKeyId']}/{scope}, "
        f"SignedHeaders={names}, Signature={key.hex()}"
    )
    return ask(method, url, headers, body or None)


def put(key: str, text: str) -> None:
    signed("s3", "PUT", f"{SETTINGS['BUCKET_URL']}/{key}", text.encode())


def get(key: str, file: str) -> None:
    """Exits 3 if there is no such object."""
    try:
        with signed("s3", "GET", f"{SETTINGS['BUCKET_URL']}/{key}") as answer:
            with open(file, "wb") as copy:
                shutil.copyfileobj(answer, copy)
            sys.exit(bool(answer.length))
    except FAILURES as error:
        sys.exit(3 if getattr(error, "code", None) == 404 else str(error))


def introduce() -> None:
    port = re.search(r"^Port (\d+)", Path("/etc/ssh/sshd_config").read_text(), re.M)
    key = Path("/etc/ssh/ssh_host_ed25519_key.pub").read_text()
    put(f"hosts/{metadata('instance-id')}", f"{port[1] if port else 22} {key}")


def limits() -> None:
    # What was last heard holds while the bucket doesn't answer.
    line = (OWN / "backstop").read_bytes()
    with contextlib.suppress(*FAILURES):
        line = signed("s3", "GET", f"{SETTINGS['BUCKET_URL']}/backstop").read()
        (OWN / "backstop").write_bytes(line)
    print(line.decode().strip())


def stop() -> None:
    with contextlib.suppress(Exception):
        if stint := os.environ.get("CLOUDTRAIN_STINT"):
            put(f"stops/{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}", stint)
    with contextlib.suppress(Exception):
        # A group would replace a machine that only shuts down.
        if SETTINGS["GROUP_URL"]:
            form = "Action=TerminateInstanceInAutoScalingGroup&Version=2011-01-01"
            form += f"&ShouldDecrementDesiredCapacity=true&InstanceId={metadata('instance-id')}"
            signed("autoscaling", "POST", f"{SETTINGS['GROUP_URL'].rstrip('/')}/", form.encode())
            return
    subprocess.run(["shutdown", "-h", "now"], check=True)


if __name__ == "__main__":
    SETTINGS = json.loads((OWN / "settings.json").read_text())
    SETTINGS["METADATA"] = (OWN / "metadata").read_text()
    globals()[sys.argv[1]](*sys.argv[2:])
