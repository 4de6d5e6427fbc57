"""An HTTP server on loopback that logs its requests and misbehaves on demand."""

import contextlib
import gzip
import http.server
import re
import threading
import zlib
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import unquote

from tfckpt.storage.remote import client


class Request(NamedTuple):
    method: str
    target: str
    sent: int  # bytes of the body


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, habits = self.server, self.server.habits
        path, _, query = self.path.partition("?")
        file = server.root / unquote(path[1:])
        if answer := server.gate(self):
            return self.reply(*answer) if isinstance(answer, tuple) else self.reply(answer)
        if "redirects" in habits and not query:
            return self.reply(302, headers={"Location": f"{path}?signature=redirect-secret"})
        if "no HEAD" in habits and self.command == "HEAD":
            return self.reply(403)
        if "folder pages" in habits and file.is_dir():
            if path.endswith("/"):
                return self.reply(200, b"<!DOCTYPE html><html>Index</html>")
            return self.reply(301, headers={"Location": path + "/"})
        if not file.is_file() and server.page:
            content_type, page = server.page
            page = page.replace("PATH", path).encode()
            return self.reply(200, page, {"Content-Type": content_type})
        if not file.is_file():
            return self.reply(403 if "denies absent files" in habits else 404)

        data = file.read_bytes()
        headers = {} if "no ETag" in habits else {"ETag": f'"{zlib.crc32(data)}"'}
        if "calls all HTML" in habits:
            headers["Content-Type"] = "text/html"
        if "compresses" in habits:
            data, headers["Content-Encoding"] = gzip.compress(data, 1, mtime=0), "gzip"
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not asked or habits & {"ignores Range", "compresses"}:
            return self.reply(200, data, headers)
        start, stop = int(asked[1]), min(int(asked[2]) + 1, len(data))
        if start >= len(data):
            return self.reply(416)
        if "short ranges" in habits:
            stop = min(stop, start + 30_000)
        if "wrong ranges" in habits:
            start, stop = 0, stop - start
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        return self.reply(206, data[start:stop], headers)

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None):
        server, headers = self.server, dict(headers or {})
        if server.habits & {"no Content-Length", f"no Content-Length for {self.command}"}:
            headers["Connection"] = "close"
        else:
            headers["Content-Length"] = len(body)
        if self.command == "HEAD":
            body = b""
        elif server.drops and len(body) > 1:
            server.drops -= 1
            body, self.close_connection = body[: len(body) // 2], True
        elif server.cut_after and len(body) > server.cut_after:
            body, self.close_connection = body[: server.cut_after], True
        server.log.append(Request(self.command, self.path, len(body)))
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        with contextlib.suppress(ConnectionError):  # the client has heard enough
            super().handle()

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, root, handler=Handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.log, self.habits = [], set()
        self.drops = 0  # how many more bodies to cut off
        self.cut_after = 0  # if set, every body is cut off after this many bytes
        self.page = None  # the content type and text to send with status 200 for an absent file
        self.gate = lambda request: None  # or the answer: a status, or (status, body, headers)
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def take(self):
        """The requests since the last call."""
        log, self.log = self.log, []
        return log

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def skip_waits(monkeypatch):
    """Make the client retry at once. Returns the list of the seconds that it would have slept."""
    waits = []
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=waits.append))
    return waits
