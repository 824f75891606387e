"""A Linux machine behind an SSH server."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence

import paramiko
from paramiko.common import OPEN_FAILED_CONNECT_FAILED, cMSG_CHANNEL_REQUEST

from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts import terminal as user_terminal
from cloudtrain.hosts.base import LAUNCHER, Host, Process, Stream, lost, no_listener
from cloudtrain.hosts.dialer import CONNECT_SECONDS, Dialer

_PACKET = 32 << 10


class SshHost(Host):
    bare_environment = True

    def __init__(self, dialer: Dialer) -> None:
        self.name = str(dialer.route)
        self._dialer = dialer
        self._cleanup = contextlib.ExitStack()
        self._transports: list[paramiko.Transport] = []
        self._dial()
        self.password = dialer.login.password

    def _launch(self) -> Process:
        with self._or_lost():
            channel = self._open_channel()
            _execute_at_once(channel, shlex.join(["bash", "--norc", "-c", LAUNCHER]))
        return _SshProcess(channel, self.name)

    def attach(self, command: Sequence[str], *, terminal: bool) -> int:
        with self._or_lost():
            channel = self._open_channel()
            if terminal:
                user_terminal.request(channel)
            channel.exec_command(shlex.join(command))
        user_terminal.connect(channel, terminal=terminal)
        return _SshProcess(channel, self.name).exit_code()

    def open_port(self, target: str, port: int) -> Stream:
        try:
            return self._transports[0].open_channel(
                "direct-tcpip", (target, port), ("127.0.0.1", 0), timeout=CONNECT_SECONDS
            )
        except paramiko.ChannelException as error:
            if error.code == OPEN_FAILED_CONNECT_FAILED:
                raise no_listener(self.name, target, port) from error
            raise CloudtrainError(
                f"{self.name} forwards no ports. Ask for `AllowTcpForwarding yes` in its sshd."
            ) from error
        except (OSError, EOFError, paramiko.SSHException) as error:
            raise lost(self.name) from error

    def another(self) -> Host:
        return SshHost(self._dialer)

    def close(self) -> None:
        self._cleanup.close()

    def _dial(self) -> paramiko.Transport:
        with contextlib.ExitStack() as cleanup:
            self._transports.append(self._dialer.dial(cleanup))
            self._cleanup.push(cleanup.pop_all())
        return self._transports[-1]

    def _open_channel(self) -> paramiko.Channel:
        # A server with a low MaxSessions refuses another channel, but takes another connection.
        for transport in self._transports:
            with contextlib.suppress(paramiko.ChannelException):
                return transport.open_session(timeout=CONNECT_SECONDS * 2)
        return self._dial().open_session(timeout=CONNECT_SECONDS * 2)

    @contextlib.contextmanager
    def _or_lost(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, paramiko.SSHException) as error:
            raise lost(self.name) from error


def _execute_at_once(channel: paramiko.Channel, line: str) -> None:
    """exec_command, less its wait of a round trip. A refusal closes the channel."""
    request = paramiko.Message()
    request.add_byte(cMSG_CHANNEL_REQUEST)
    request.add_int(channel.remote_chanid)
    request.add_string("exec")
    request.add_boolean(True)
    request.add_string(line)
    channel.get_transport()._send_user_message(request)  # type: ignore[attr-defined]


class _SshProcess(Process):
    def __init__(self, channel: paramiko.Channel, host: str) -> None:
        super().__init__()
        self._channel = channel
        self._host = host

    def send(self, data: bytes) -> None:
        # Channel.sendall copies all that is left after each packet.
        sent = 0
        try:
            while sent < len(data):
                with contextlib.suppress(TimeoutError):  # the dialer watches the link
                    count = self._channel.send(data[sent : sent + _PACKET])
                    if not count:
                        raise BrokenPipeError
                    sent += count
        except (EOFError, paramiko.SSHException) as error:
            raise lost(self._host) from error

    def end_input(self) -> None:
        with contextlib.suppress(EOFError):
            self._channel.shutdown_write()

    def _receive(self, timeout: float) -> bytes:
        self._channel.settimeout(timeout)
        try:
            data = self._channel.recv(1 << 18)
        except (EOFError, ConnectionError, paramiko.SSHException) as error:
            raise lost(self._host) from error
        if not data and not self._channel.get_transport().is_active():
            raise lost(self._host)
        return data

    def exit_code(self) -> int:
        code = self._channel.recv_exit_status()
        if code < 0 and not self._channel.get_transport().is_active():
            raise lost(self._host)
        return code if code >= 0 else 255

    def close(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            self._channel.close()
