"""A DNS server over TCP at the first argument. The others, as NAME=ADDRESS, are what it answers."""

import socket
import sys

server = socket.create_server((sys.argv[1], 53))
answers = dict(argument.split("=") for argument in sys.argv[2:])
print("ready", flush=True)

while True:
    with server.accept()[0] as client, client.makefile("rb") as stream:
        query = stream.read(int.from_bytes(stream.read(2), "big"))
        name = query[13 : 13 + query[12]].decode()
        header = query[:2] + bytes.fromhex("8180 0001 0001 0000 0000")
        record = bytes.fromhex("c00c 0001 0001 00000000 0004") + socket.inet_aton(answers[name])
        reply = header + query[12:] + record
        client.sendall(len(reply).to_bytes(2, "big") + reply)
