import threading

from moto.moto_server.werkzeug_app import MotoRequestHandler
from werkzeug import Request
from werkzeug.serving import make_server


class QuietHandler(MotoRequestHandler):
    def log_request(self, *_):
        pass


class Server:
    """An HTTP server on a free loopback port, for a function from request to response."""

    def __init__(self, handle):
        self._server = make_server(
            "127.0.0.1", 0, Request.application(handle), threaded=True, request_handler=QuietHandler
        )
        self.url = f"http://127.0.0.1:{self._server.port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True)
        self._thread.start()

    def close(self):
        self._server.shutdown()
        self._thread.join()
