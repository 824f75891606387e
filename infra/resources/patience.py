"""AWS is eventually consistent: what was just made or removed may not look so yet."""

from collections.abc import Callable
from typing import TypeVar

from botocore.exceptions import ClientError

from cloudtrain.basics.aws_errors import code_of
from cloudtrain.basics.waiting import attempts

T = TypeVar("T")


def patiently(call: Callable[[], T], *endings: str) -> T:
    """Repeat `call` while it fails with an error code that has one of these endings."""
    for _ in attempts(300, f"AWS still answers {endings[0]} after 5 minutes. Try again later."):
        try:
            return call()
        except ClientError as error:
            if not code_of(error).endswith(endings):
                raise
    raise AssertionError
