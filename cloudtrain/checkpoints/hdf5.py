"""Enough of HDF5 to walk a file as h5py writes it by default, without reading the arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.interface import BrokenError

SIGNATURE = b"\x89HDF\r\n\x1a\n"
UNDEFINED = (1 << 64) - 1
LONGEST_PATH = 4096  # without a bound, nested groups would take the square of their size

# Kinds of message in an object's header.
LINK_INFO, DATATYPE, LAYOUT, ATTRIBUTE, CONTINUATION, SYMBOL_TABLE = 2, 3, 8, 12, 16, 17
CONTIGUOUS = b"\x03\x01"  # the layout's version and class
FIXED_POINT = 0


class NewerLayoutError(Exception):
    """The file has the length that it declares, but structures that we can't walk."""


@dataclass
class Contents:
    groups: set[str] = field(default_factory=set)
    root_attributes: set[str] = field(default_factory=set)
    integers: dict[str, int] = field(default_factory=dict)
    """The data sets that hold a single 32- or 64-bit integer."""


def read(file: Reader) -> Contents:
    return _Walk(file).run(_root(file))


def _root(file: Reader) -> int:
    """Check the superblock, and return the address of the root group."""
    if not file.size:
        raise BrokenError(f"{file.what} is empty")
    block = file.at(0)
    block.expect(block.take(len(SIGNATURE)) == SIGNATURE)
    version = block.integer(1)
    block.expect(version <= 3)
    if version < 2:
        widths = block.at(13).take(2)
        being_written = False
        addresses = block.at(24 + 4 * version)
    else:
        widths = block.take(2)
        being_written = block.integer(1) != 0
        addresses = block.at(12)
    block.expect(widths == b"\x08\x08")
    end = addresses.at(16).integer(8)
    if file.size < end:
        raise BrokenError(f"{file.what} is cut short")
    if file.size > end or being_written:  # the library brings both up to date when it closes
        raise BrokenError(f"{file.what} was not written to the end")
    if version >= 2:
        raise NewerLayoutError
    return addresses.at(40).integer(8)


class _Walk:
    def __init__(self, file: Reader) -> None:
        self.file = file
        self.contents = Contents()
        self.visited: set[int] = set()

    def run(self, root: int) -> Contents:
        objects = set()
        waiting = [("", root)]
        while waiting:
            path, address = waiting.pop()
            if address not in objects:  # an object may have several names
                objects.add(address)
                waiting += self._object(path, address)
        return self.contents

    def _once(self, address: int, size: int | None = None) -> Reader:
        """Only a damaged file leads to a structure twice, and following it might never end."""
        self.file.expect(address not in self.visited)
        self.visited.add(address)
        return self.file.at(address, size)

    def _object(self, path: str, address: int) -> list[tuple[str, int]]:
        """Note one object in the contents, and return its members."""
        self.file.expect(len(path) <= LONGEST_PATH)
        messages = {}
        for kind, body in self._messages(address):
            messages[kind] = body
            if kind == ATTRIBUTE and not path:
                name = body.at(9 if body.integer(1) == 3 else 8)
                self.contents.root_attributes.add(_text(name))
        if LINK_INFO in messages:
            raise NewerLayoutError
        if SYMBOL_TABLE in messages:
            self.contents.groups.add(path)
            members = self._members(messages[SYMBOL_TABLE])
            return [(f"{path}/{name}", member) for name, member in members]
        self.file.expect(DATATYPE in messages)
        if LAYOUT in messages:
            self._data_set(path, messages[DATATYPE], messages[LAYOUT])
        return []

    def _messages(self, address: int) -> Iterator[tuple[int, Reader]]:
        header = self.file.at(address)
        start = header.take(8)
        if start.startswith(b"OHDR"):
            raise NewerLayoutError
        header.expect(start[0] == 1)
        blocks = [self._once(address + 16, header.integer(4))]
        while blocks:
            block = blocks.pop()
            while block.left:
                kind, size, _flags = block.integer(2), block.integer(2), block.take(4)
                body = block.part(size)
                if kind == CONTINUATION:
                    blocks.append(self._once(body.integer(8), body.integer(8)))
                else:
                    yield kind, body

    def _members(self, table: Reader) -> Iterator[tuple[str, int]]:
        nodes, heap = [table.integer(8)], self.file.at(table.integer(8))
        heap.expect(heap.take(4) == b"HEAP")
        names = self.file.at(heap.at(24).integer(8), heap.at(8).integer(8))
        while nodes:
            node = self._once(nodes.pop())
            signature, _kind, count = node.take(4), node.take(2), node.integer(2)
            node.expect(signature in (b"TREE", b"SNOD"))
            if signature == b"TREE":
                nodes += [node.at(32 + 16 * n).integer(8) for n in range(count)]
                continue
            for _ in range(count):
                entry = node.part(40)
                name, address = entry.integer(8), entry.integer(8)
                if address != UNDEFINED:  # a soft link
                    yield _text(names.at(name)), address

    def _data_set(self, path: str, datatype: Reader, layout: Reader) -> None:
        if layout.take(2) != CONTIGUOUS:
            return
        address, size = layout.integer(8), layout.integer(8)
        if address == UNDEFINED:  # an empty array
            return
        data = self.file.at(address, size)
        is_integer = datatype.integer(1) & 0x0F == FIXED_POINT
        if is_integer and size in (4, 8) and datatype.at(4).integer(4) == size:
            self.contents.integers[path] = data.integer(size)


def _text(stored: Reader) -> str:
    return stored.take(min(stored.left, 256)).partition(b"\0")[0].decode(errors="replace")
