"""Real TCP with a long round trip: two network namespaces, joined by tun devices and a delay.

It needs root. Afterwards neither this process nor the host has a route but that link.
"""

import atexit
import collections
import contextlib
import ctypes
import fcntl
import math
import os
import select
import socket
import struct
import subprocess
import sys
import time

import psutil

NEWNET, TUN_NO_INFO = 0x40000000, 0x1001
TUNSETIFF, SET_FLAGS, SET_ADDRESS, SET_MASK, SET_MTU = 0x400454CA, 0x8914, 0x8916, 0x891C, 0x8922
SET_QUEUE = 0x8943
HOST, CLIENT = "10.77.0.1", "10.77.0.2"
# A capped link drops what would wait longer than this, as a router does.
LONGEST_QUEUE = 0.2


def enter_namespace(address):
    if ctypes.CDLL(None, use_errno=True).unshare(NEWNET):
        raise OSError(ctypes.get_errno(), "a network namespace needs root")
    tun = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", b"far", TUN_NO_INFO))
    with socket.socket() as control:
        for request, value in ((SET_ADDRESS, address), (SET_MASK, "255.255.255.0")):
            packed = struct.pack("16sH2x4s16x", b"far", socket.AF_INET, socket.inet_aton(value))
            fcntl.ioctl(control, request, packed)
        for request, number in ((SET_MTU, 9000), (SET_QUEUE, 10_000), (SET_FLAGS, 1)):
            fcntl.ioctl(control, request, struct.pack("16si20x", b"far", number))
        fcntl.ioctl(control, SET_FLAGS, struct.pack("16si20x", b"lo", 1))
    return tun


def relay(one, other, delay, bits_per_second):
    waiting = {one: collections.deque(), other: collections.deque()}  # by destination
    peer, busy_until = {one: other, other: one}, {one: 0, other: 0}
    while True:
        due = [queue[0][0] for queue in waiting.values() if queue]
        pause = max(0.001, min(due) - time.monotonic()) if due else None
        for tun in select.select(peer, [], [], pause)[0]:
            now = time.monotonic()
            with contextlib.suppress(BlockingIOError):
                for _ in range(64):
                    packet = os.read(tun, 9100)
                    through = max(now, busy_until[tun]) + len(packet) * 8 / bits_per_second
                    if through < now + LONGEST_QUEUE:
                        busy_until[tun] = through
                        waiting[peer[tun]].append((through + delay, packet))
        now = time.monotonic()
        for tun, queue in waiting.items():
            while queue and queue[0][0] <= now:
                os.write(tun, queue.popleft()[1])


class FarLink:
    def __init__(self, ends, round_trip):
        self._ends, self._round_trip, self._relay = ends, round_trip, None
        self.cap(math.inf)
        atexit.register(lambda: self._relay.kill())

    def cap(self, bits_per_second):
        if self._relay:
            self._relay.kill()
            self._relay.wait()
        words = map(str, (*self._ends, self._round_trip / 2, bits_per_second))
        self._relay = subprocess.Popen([sys.executable, __file__, *words], pass_fds=self._ends)


def bytes_on_the_link():
    counters = psutil.net_io_counters(pernic=True)["far"]
    return counters.bytes_sent + counters.bytes_recv


def move_away(host, round_trip):
    """Put `host` at the far end."""
    host.stop()
    far = enter_namespace(HOST)
    host.sandbox.start(HOST)
    host.address = f"{host.user}@{HOST}:{host.port}"
    return FarLink((far, enter_namespace(CLIENT)), round_trip)


if __name__ == "__main__":
    relay(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4]))
