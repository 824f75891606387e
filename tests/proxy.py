"""A TCP proxy on loopback that counts bytes, and can stall or cut its connections."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port
        self.up = self.down = self.connections = 0
        self.cut_after = None  # bytes, in both directions together
        self.refusing = False
        self.flowing = threading.Event()
        self.flowing.set()
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.cut()
        self.flowing.set()

    def reset(self):
        self.up = self.down = self.connections = 0
        self.cut_after, self.refusing = None, False

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for each in sockets:
            with contextlib.suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    if self.refusing:
                        raise ConnectionRefusedError
                    server = socket.create_connection(("127.0.0.1", self.target_port))
                except OSError:
                    client.close()
                    continue
                self.connections += 1
                self._sockets += [client, server]
                for ends in ((client, server, "up"), (server, client, "down")):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.flowing.wait()
                sink.sendall(data)
                setattr(self, direction, getattr(self, direction) + len(data))
                if self.cut_after is not None and self.up + self.down > self.cut_after:
                    self.cut_after, self.refusing = None, True
                    self.cut()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
