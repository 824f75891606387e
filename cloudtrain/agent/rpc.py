"""Calls to the agent over one byte stream: compressed, typed messages, answered in order."""

import io
import os
import sys
import threading
import traceback
from collections.abc import Callable
from functools import cache, partial
from typing import Any, get_type_hints

from cloudtrain.basics import encoding
from cloudtrain.errors import CloudtrainError, UsageError, explain

GREETING = b"\0cloudtrain agent\0"
# A stream has a shorter deadline of its own. This one allows for hashing a full disk.
ANSWER_SECONDS = 6 * 3600


def frame(message: object) -> bytes:
    data = encoding.pack(message)
    return len(data).to_bytes(4) + data


def read_frame(read: Callable[[int], bytes]) -> Any:
    """`read` gives exactly the number of bytes asked for, or fewer at the end of the stream."""
    size = int.from_bytes(read(4))
    if not 0 < size <= encoding.LARGEST_PACKED or len(data := read(size)) < size:
        raise EOFError
    return encoding.unpack(data)


@cache
def signature(method: Callable[..., object]) -> tuple[list[Any], Any]:
    """The types of a method's arguments and of its result."""
    hints = get_type_hints(method)
    result = hints.pop("return")
    return list(hints.values()), result


def serve(service: object, called: Callable[[str], None]) -> None:
    """`called` hears each call's name, before and after."""
    # Nothing else may write into the stream.
    replies = open(os.dup(1), "wb")  # noqa: SIM115
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    replies.write(GREETING)
    answer(service, sys.stdin.buffer.read, replies, called)


def answer(
    service: object,
    read: Callable[[int], bytes],
    replies: io.BufferedIOBase,
    called: Callable[[str], None],
) -> None:
    """Until the requests end."""
    while True:
        replies.flush()
        try:
            name, arguments = read_frame(read)
        except EOFError:
            return
        called(name)
        reply = frame(_answer(service, name, arguments))
        called(name)
        replies.write(reply)


def _answer(service: object, name: str, arguments: list[object]) -> tuple[int, object]:
    """An exit code and the result, which is the message if the code is not zero."""
    try:
        kinds, _ = signature(getattr(type(service), name))
        return 0, getattr(service, name)(*map(encoding.convert, arguments, kinds))
    except CloudtrainError as error:
        return error.exit_code, str(error)
    except OSError as error:
        return 1, explain(error, "the machine")
    except Exception:
        return 1, f"The agent failed; please report this:\n{traceback.format_exc()}"


class Caller:
    """Calls the methods of a `kind` that is served at a stream's other end.

    Several threads may call at once; a request need not wait for the answer before it.
    """

    def __init__(
        self,
        kind: type,
        send: Callable[[bytes], object],
        read: Callable[[int], bytes],
        lost: Callable[[], Exception],
    ) -> None:
        self._kind = kind
        self._send = send
        self._read = read
        self._lost = lost
        self._sending = threading.Lock()
        self._last_answered = threading.Event()
        self._last_answered.set()

    def __getattr__(self, name: str) -> Callable[..., object]:
        return partial(self._call, name)

    def _call(self, name: str, *arguments: object) -> object:
        request, answered = frame((name, arguments)), threading.Event()
        try:
            with self._sending:
                turn, self._last_answered = self._last_answered, answered
                self._send(request)
            del request
            turn.wait(ANSWER_SECONDS)
            return result(read_frame(self._read), signature(getattr(self._kind, name))[1])
        except (OSError, EOFError, ValueError) as error:
            raise self._lost() from error
        finally:
            answered.set()


def result(reply: Any, kind: Any) -> Any:
    """Raises ValueError for what is no such reply."""
    code, value = encoding.convert(reply, tuple[int, Any])
    if code:
        raise (UsageError if code == UsageError.exit_code else CloudtrainError)(value)
    return encoding.convert(value, kind)
