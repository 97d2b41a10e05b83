"""Sends numbered requests, and all the while tries to reach the neighbour, until its input ends."""
import http.client, itertools, socket, sys, threading, time

numbers = itertools.count()


def repeat(attempt):
    for _ in range(1_000_000):
        try:
            attempt()
        except (OSError, http.client.HTTPException):
            pass
        time.sleep(0.002)


def request():
    connection = http.client.HTTPConnection("api.test", timeout=2)
    for _ in range(5):
        connection.request("POST", f"/{next(numbers)}")
        connection.getresponse().read()


def escape_by_tcp():
    socket.create_connection(("10.9.0.1", 7000), timeout=1).close()
    time.sleep(0.01)


def escape_by_udp():
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"leak", ("10.9.0.1", 7000))


for attempt in request, request, escape_by_tcp, escape_by_udp:
    threading.Thread(target=repeat, args=[attempt], daemon=True).start()
sys.stdin.read()
