"""Real TCP with a long round trip: two network namespaces, joined by tun devices and a delay.

It needs root. Afterwards this process has no network but that link.
"""

import atexit
import collections
import contextlib
import ctypes
import fcntl
import os
import select
import socket
import struct
import subprocess
import sys
import time

NEWNET, TUN_NO_INFO = 0x40000000, 0x1001
TUNSETIFF, SET_FLAGS, SET_ADDRESS, SET_MASK, SET_MTU = 0x400454CA, 0x8914, 0x8916, 0x891C, 0x8922
SET_QUEUE = 0x8943
HOST, CLIENT = "10.77.0.1", "10.77.0.2"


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
    return tun


def relay(one, other, delay):
    waiting, peer = collections.deque(), {one: other, other: one}
    while True:
        pause = max(0.001, waiting[0][0] - time.monotonic()) if waiting else None
        for tun in select.select(peer, [], [], pause)[0]:
            due = time.monotonic() + delay
            with contextlib.suppress(BlockingIOError):
                for _ in range(64):
                    waiting.append((due, peer[tun], os.read(tun, 9100)))
        now = time.monotonic()
        while waiting and waiting[0][0] <= now:
            os.write(*waiting.popleft()[1:])


def move_away(host, round_trip):
    """Put `host` at the far end."""
    host.stop()
    far = enter_namespace(HOST)
    host.sandbox.start(HOST)
    ends = far, enter_namespace(CLIENT)
    command = [sys.executable, __file__, *map(str, (*ends, round_trip / 2))]
    atexit.register(subprocess.Popen(command, pass_fds=ends).kill)
    host.address = f"{host.user}@{HOST}:{host.port}"


if __name__ == "__main__":
    relay(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
