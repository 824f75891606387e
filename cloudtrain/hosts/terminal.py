"""Joining the user's keyboard and screen to an SSH channel."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from typing import BinaryIO

import paramiko


def request(channel: paramiko.Channel) -> None:
    size = shutil.get_terminal_size()
    channel.get_pty(os.environ.get("TERM", "xterm"), size.columns, size.lines)


def connect(channel: paramiko.Channel, *, terminal: bool) -> None:
    """Returns when the command's output has ended."""

    def type_in() -> None:
        with contextlib.suppress(OSError, EOFError):
            while data := os.read(0, 1 << 15):
                channel.sendall(data)
        with contextlib.suppress(OSError, EOFError):
            channel.shutdown_write()

    def show(receive: Callable[[int], bytes], screen: BinaryIO) -> None:
        while data := receive(1 << 16):
            screen.write(data)
            screen.flush()

    errors = threading.Thread(target=show, args=(channel.recv_stderr, sys.stderr.buffer))
    errors.daemon = True
    with _raw(channel) if terminal else contextlib.nullcontext():
        threading.Thread(target=type_in, daemon=True).start()
        errors.start()
        show(channel.recv, sys.stdout.buffer)
        errors.join()


@contextlib.contextmanager
def _raw(channel: paramiko.Channel) -> Iterator[None]:
    """Pass each key on as it is pressed, Ctrl-C included."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        kernel, handle = ctypes.windll.kernel32, ctypes.c_void_p(msvcrt.get_osfhandle(0))
        mode, virtual_terminal_input = ctypes.c_ulong(), 0x200
        kernel.GetConsoleMode(handle, ctypes.byref(mode))
        kernel.SetConsoleMode(handle, virtual_terminal_input)
        msvcrt.setmode(0, os.O_BINARY)
        try:
            yield
        finally:
            kernel.SetConsoleMode(handle, mode)
    else:
        import signal
        import termios
        import tty

        def resize() -> None:
            channel.resize_pty(*shutil.get_terminal_size())

        mode = termios.tcgetattr(0)
        # In a thread, since the signal may arrive while the channel's lock is held.
        handler = signal.signal(signal.SIGWINCH, lambda *_: threading.Thread(target=resize).start())
        tty.setraw(0, termios.TCSADRAIN)
        try:
            yield
        finally:
            termios.tcsetattr(0, termios.TCSADRAIN, mode)
            signal.signal(signal.SIGWINCH, handler)
