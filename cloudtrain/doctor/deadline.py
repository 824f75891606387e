"""Asking AWS, but not for long."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from cloudtrain.errors import UnreachableError

T = TypeVar("T")


def asking_aws(ask: Callable[[], T], seconds: float = 60) -> T:
    """boto3's own retries can go on for minutes."""
    from cloudtrain.basics import aws_errors

    answer: Future[T] = Future()

    def work() -> None:
        try:
            with aws_errors.explained():
                answer.set_result(ask())
        except Exception as error:
            answer.set_exception(error)

    (thread := threading.Thread(target=work, daemon=True)).start()
    thread.join(seconds)
    if not answer.done():
        raise UnreachableError(f"AWS did not answer in {seconds:.0f} s. Check your network.")
    return answer.result()
