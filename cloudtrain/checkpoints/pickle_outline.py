"""The outline of a pickle, from its opcodes alone: nothing in it is imported or called.

Integers, booleans, short strings and tuples are themselves. A class or function is its name.
Dictionaries and objects are dictionaries of their string keys. All else is None.
"""

import pickletools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.interface import BrokenError

MOST_OPCODES = 1_000_000  # about 30,000 tensors
LONGEST_VALUE = 256
WINDOW = 1 << 16

OPCODES = {ord(opcode.code): opcode for opcode in pickletools.opcodes}
LENGTH_SIZES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
STRINGS = {"BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"}


class TooIntricateError(Exception):
    """Following the pickle would take long, or it is in the text form of protocol 0."""


@dataclass
class Outline:
    value: Any = None
    references: list[Any] = field(default_factory=list)
    """The persistent ids: what the pickle expects to find outside itself."""
    under_objects: list[tuple[Any, Any]] = field(default_factory=list)
    """The items of all dictionaries whose key is an object."""


def read(pickle: Reader, most_opcodes: int = MOST_OPCODES) -> Outline:
    """Read one pickle, and leave the cursor behind it."""
    try:
        return _follow(pickle, most_opcodes)
    except (LookupError, ValueError) as error:
        raise BrokenError(f"{pickle.what} is damaged") from error


def _follow(pickle: Reader, most_opcodes: int) -> Outline:
    outline = Outline()
    stack: list[Any] = []
    below: list[list[Any]] = []  # the stacks under each mark
    memo: dict[int, Any] = {}
    for opcode, argument in _opcodes(pickle, most_opcodes):
        name = opcode.name
        if name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[int.from_bytes(argument, "little") if argument else len(memo)] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[int.from_bytes(argument, "little")])
        elif name in ("BININT1", "BININT2", "BININT", "LONG1"):
            stack.append(int.from_bytes(argument, "little", signed=name in ("BININT", "LONG1")))
        elif name in STRINGS:
            stack.append(argument.decode(errors="replace"))
        elif name == "MARK":
            below.append(stack)
            stack = []
        elif name == "BINPERSID":
            outline.references.append(stack.pop())
            stack.append(None)
        elif name == "STOP":
            outline.value = stack.pop()
        else:
            taken = []
            count = len(opcode.stack_before)
            if pickletools.markobject in opcode.stack_before:
                taken, stack, count = stack, below.pop(), count - 2
            for _ in range(count):
                taken.insert(0, stack.pop())
            if name in ("SETITEM", "SETITEMS"):
                items = zip(taken[1::2], taken[2::2], strict=False)
                outline.under_objects += (item for item in items if isinstance(item[0], dict))
            if opcode.stack_after:
                stack += [_result(name, argument, taken)] * len(opcode.stack_after)
    return outline


def _result(name: str, argument: bytes, taken: list[Any]) -> Any:
    if "TUPLE" in name:
        return tuple(taken)
    if name in ("REDUCE", "NEWOBJ", "NEWOBJ_EX", "EMPTY_DICT"):
        return {}
    if name in ("NEWTRUE", "NEWFALSE"):
        return name == "NEWTRUE"
    if name == "GLOBAL":
        return argument.split()[-1].decode(errors="replace")
    if name in ("STACK_GLOBAL", "DUP"):
        return taken[-1]
    if name in ("SETITEM", "SETITEMS") and isinstance(taken[0], dict):
        pairs = zip(taken[1::2], taken[2::2], strict=True)
        taken[0].update((key, value) for key, value in pairs if isinstance(key, str))
        return taken[0]
    if name == "BUILD":  # an object stands for its attributes, unless it has items
        return taken[0] or taken[1]
    return None


def _opcodes(pickle: Reader, most: int) -> Iterator[tuple[pickletools.OpcodeInfo, bytes]]:
    """As `pickletools.genops`, but a long argument, such as an array, is stepped over."""
    start, window, at = pickle.position, b"", 0
    for _ in range(most):
        if at + 2 * LONGEST_VALUE > len(window) and start + len(window) < pickle.size:
            start, at = start + at, 0
            window = pickle.at(start).take(min(WINDOW, pickle.size - start))
        if at == len(window):
            raise BrokenError(f"{pickle.what} is cut short")
        opcode = OPCODES[window[at]]
        at += 1
        size = opcode.arg.n if opcode.arg else 0
        if size < 0:
            if width := LENGTH_SIZES.get(size):
                size = int.from_bytes(window[at : at + width], "little")
                at += width
            elif opcode.name in ("GLOBAL", "INT", "LONG"):
                end = window.find(b"\n", at)
                end = window.find(b"\n", end + 1) if opcode.name == "GLOBAL" and end >= 0 else end
                size = (end if end >= 0 else len(window)) + 1 - at
            else:
                raise TooIntricateError
        at += size
        if start + at > pickle.size:
            raise BrokenError(f"{pickle.what} is cut short")
        yield opcode, window[at - size : at] if size <= LONGEST_VALUE else b""
        if opcode.name == "STOP":
            pickle.position = start + at
            return
    raise TooIntricateError
