"""Talks to the echo server, through the proxy that the argument names if there is one."""

import os
import sys
from urllib.parse import urlsplit

from websockets.sync.client import connect

options = {"proxy": sys.argv[1]} if sys.argv[1:] else {}

# It offers compression, as most clients do.
with connect("wss://api.test/chat", subprotocols=["chat"], **options) as connection:
    if options:
        assert connection.remote_address[0] == urlsplit(options["proxy"]).hostname
    print(connection.subprotocol, connection.recv())
    for message in ("héllo", "my key?", "my key, in fragments?"):
        connection.send(message)
        print(connection.recv())
    noise = os.urandom(500_000)
    connection.send(noise)
    print("binary", connection.recv() == noise)
    print("pong", connection.ping().wait())
    connection.close(1000, "goodbye")
    print("closed", connection.close_code, connection.close_reason)
