"""The small records in a rented machine's bucket, through which it and any client agree."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from cloudtrain.basics import aws_errors, encoding
from cloudtrain.basics.waiting import attempts
from cloudtrain.spending.limits import VERSION, Account, Stint, Terms
from cloudtrain.transfer.bucket import list_keys

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")

TERMS = "terms.json"
BACKSTOP = "backstop"
RECORD = "record.json"
JOB = "job.json"  # there only while a replacement is to resume it
AGENT = "agent.tar.gz"
_STINTS = "machines/"
_STOPS = "stops/"  # written by the watchdog


@dataclass
class Label:
    """What a client with no record must know."""

    outputs: str
    checkpoints: str | None
    spot: bool
    nodes: int = 1
    version: int = VERSION


@dataclass
class Books:
    s3: "S3Client"
    bucket: str

    def get(self, key: str) -> bytes | None:
        with aws_errors.tolerating("NoSuchKey", "NoSuchBucket"):
            return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()
        return None

    def read(self, key: str, kind: type[T]) -> T | None:
        data = self.get(key)
        return (
            encoding.from_json(data, kind, VERSION, f"s3://{self.bucket}/{key}") if data else None
        )

    def write(self, key: str, value: object) -> None:
        self.s3.put_object(Bucket=self.bucket, Key=key, Body=encoding.to_json(value).encode())

    def remove(self, key: str) -> None:
        with aws_errors.tolerating("NoSuchBucket"):
            self.s3.delete_object(Bucket=self.bucket, Key=key)

    def account(self, terms: Terms) -> Account:
        keys = []
        with aws_errors.tolerating("NoSuchBucket"):
            keys = list_keys(self.s3, self.bucket, _STINTS, _STOPS)
        with ThreadPoolExecutor(8) as pool:
            found = list(filter(None, pool.map(lambda key: self.read(key, Stint), keys)))
        account = Account(terms, [stint for stint in found if stint.epoch])
        for stop in (stint for stint in found if not stint.epoch):
            account.add(stop)
        return account

    def claim(self, stint: Stint) -> None:
        """Give it the next epoch, which no other machine can get."""
        for _ in attempts(300, f"Other machines keep claiming {self.bucket}. Run `cloudtrain up`."):
            stint.epoch = self.last_epoch() + 1
            body = encoding.to_json(stint).encode()
            with aws_errors.tolerating("PreconditionFailed", "ConditionalRequestConflict"):
                self.s3.put_object(Bucket=self.bucket, Key=_key(stint), Body=body, IfNoneMatch="*")
                return

    def last_epoch(self) -> int:
        keys = list_keys(self.s3, self.bucket, _STINTS)
        return max((int(key.removeprefix(_STINTS)) for key in keys), default=0)

    def note(self, stint: Stint) -> None:
        self.write(_key(stint), stint)

    def set_backstop(self, line: str) -> None:
        self.s3.put_object(Bucket=self.bucket, Key=BACKSTOP, Body=line.encode())


def _key(stint: Stint) -> str:
    return f"{_STINTS}{stint.epoch:06}"
