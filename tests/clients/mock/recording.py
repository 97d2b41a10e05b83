"""The HTTPS server of the mocks that are written in Python."""

import json
import os
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class RecordingHandler(BaseHTTPRequestHandler):
    """Appends each request to the file `received`, and then calls a subclass's `serve`."""

    protocol_version = "HTTP/1.1"
    log_lock = threading.Lock()

    def record_and_serve(self):
        self.body = self.read_body()
        request = {
            "host": self.headers["Host"],
            "method": self.command,
            "url": self.path,
            "body": self.body.decode(errors="replace"),
        }
        with self.log_lock, open("received", "a") as file:
            print(json.dumps(request), file=file)
        self.serve()

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = record_and_serve

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def send(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


def serve_forever(handler):
    """Serves port 443. The program's arguments are CERT, KEY and AUTHORIZATION."""
    cert, key, authorization = sys.argv[1:]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    server = ThreadingHTTPServer((os.environ.get("MOCK_ADDRESS", "0.0.0.0"), 443), handler)
    server.socket = context.wrap_socket(
        server.socket, server_side=True, do_handshake_on_connect=False
    )
    server.authorization = authorization
    print("ready", flush=True)
    server.serve_forever()
