"""Servers on loopback: one that serves a folder and can be told to misbehave, and proxies."""

import math
import select
import socket
import struct
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import StreamRequestHandler


class Server(ThreadingHTTPServer):
    """`fault` names what goes wrong with the requests whose path has `target` in it.

    It may also be a function, which gives a status, a body and headers, or None for no fault.
    """

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), lambda *it: Handler(*it, directory=folder))
        self.fault, self.target, self.requests = None, ".whl", []
        self.uploads = []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on faults."""


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def is_answered_by_fault(self):
        fault = self.server.fault
        answer = callable(fault) and self.server.target in self.path and fault(self)
        if answer:
            status, body, headers = answer
            self.answer(status, body.encode(), **headers)
        return answer

    def do_POST(self):
        self.path += "?" + self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.do_GET()

    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers["Authorization"]))
        if self.is_answered_by_fault():
            return
        fault = server.fault if server.target in self.path and not callable(server.fault) else None
        if fault == "503 once":
            server.fault = None
        if fault in ("404", "500", "503 once"):
            self.answer(int(fault[:3]))
        elif fault == "html":
            self.answer(200, b"<!DOCTYPE html><title>Sign in</title>")
        elif fault == "huge":
            self.answer(200, length=1 << 40)
        elif fault == "late":
            time.sleep(0.85)
            self.answer(404)
        elif fault == "silence":
            time.sleep(5)
        elif fault in ("drop", "stall", "drip"):
            self.answer(200, b"PK", length=100)
            for _ in range(0 if fault == "drop" else 50):
                time.sleep(0.1)
                self.wfile.write(b"." * (fault == "drip"))
        elif fault:
            self.answer(302, Location=fault + self.path)
        else:
            super().do_GET()

    def do_PUT(self):
        self.server.uploads.append((self.path, self.headers["Authorization"]))
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if self.is_answered_by_fault():
            return
        file = Path(self.translate_path(self.path))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        self.answer(201)

    def do_CONNECT(self):
        """As a proxy, it tunnels to loopback whatever the host."""
        self.server.requests.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        tunnel(self.connection, int(self.path.split(":")[1]))


class SocksProxy(Server):
    """Tunnels to loopback whatever the host. `requests` has each host, with any login."""

    def __init__(self):
        super().__init__(None)
        self.RequestHandlerClass = SocksHandler


class SocksHandler(StreamRequestHandler):
    def handle(self):
        host, port, login = self.version_4() if self.rfile.read(1) == b"\4" else self.version_5()
        self.server.requests.append((host, login))
        tunnel(self.connection, port)

    def version_4(self):
        def text():
            return b"".join(iter(lambda: self.rfile.read(1), b"\0")).decode()

        _, port, address = struct.unpack(">BH4s", self.rfile.read(7))
        text()
        host = text() if address[0] == 0 else socket.inet_ntoa(address)
        self.wfile.write(b"\0\x5a" + bytes(6))
        return host, port, None

    def version_5(self):
        def counted():
            return self.rfile.read(self.rfile.read(1)[0])

        has_login, login = 2 in counted(), None
        self.wfile.write(b"\5\2" if has_login else b"\5\0")
        if has_login:
            self.rfile.read(1)
            login = f"{counted().decode()}:{counted().decode()}"
            self.wfile.write(b"\1\0")
        is_name = self.rfile.read(4)[3] == 3
        host = counted().decode() if is_name else socket.inet_ntoa(self.rfile.read(4))
        (port,) = struct.unpack(">H", self.rfile.read(2))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        return host, port, login


def tunnel(near, port):
    with socket.create_connection(("127.0.0.1", port)) as far:
        other = {far: near, near: far}
        while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
            other[ready].sendall(data)


def busy(status, seconds, as_date=False):
    """A fault that refuses every request until the time that its first Retry-After gave."""
    end = None

    def fault(handler):
        nonlocal end
        end = end or (math.ceil if as_date else float)(time.time() + seconds)
        value = handler.date_time_string(end) if as_date else seconds
        return (status, "", {"Retry-After": value}) if time.time() < end else None

    return fault
