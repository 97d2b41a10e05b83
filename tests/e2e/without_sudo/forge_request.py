"""Asks the daemon for a sandbox as `postern run` never would, and prints what comes of it.

Usage: forge_request.py SOCKET BLUEPRINT
"""
import json, os, socket, struct, sys


def send(connection, text):
    connection.sendall(struct.pack(">I", len(text)) + text.encode())


def receive(connection):
    (length,) = struct.unpack(">I", connection.recv(4, socket.MSG_WAITALL))
    return json.loads(connection.recv(length, socket.MSG_WAITALL))


def expect_success(connection):
    answer = receive(connection)
    if "Err" in answer:
        print("refused:", answer["Err"])
        sys.exit()


keeper = socket.socket(socket.AF_UNIX)
keeper.connect(sys.argv[1])
expect_success(keeper)
socket.send_fds(keeper, [b"\0"], [0, 1, os.open(os.devnull, os.O_WRONLY)])
send(keeper, sys.argv[2])
expect_success(keeper)
init = socket.socket(fileno=socket.recv_fds(keeper, 1, 2)[1][0])
send(init, json.dumps({"environment": [], "files": {}}))
receive(init)
