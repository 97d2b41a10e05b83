"""An HTTP server on each of the given ports. It answers with its name, and prints each request."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

name, *ports = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        authorization = self.headers.get("Authorization", "")
        sys.stdout.write(f"{self.path} {authorization}".strip() + "\n")
        sys.stdout.flush()
        body = b"x" * 100_000 if self.path == "/large" else f"{name} {authorization}".encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    # The usual one looks up this machine's name.
    server_bind = TCPServer.server_bind


for port in ports:
    threading.Thread(target=Server(("", int(port)), Handler).serve_forever).start()
print("ready", flush=True)
