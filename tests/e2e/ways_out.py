"""Tries the way out that each line names, towards the neighbour, and says what the kernel said."""
import ctypes, errno, mmap, socket, struct, sys

V4, V6, MAPPED, PORT = "10.9.0.1", "fd09::1", "::ffff:10.9.0.1", 7000
QUERY = b"\0\1\1\0\0\1\0\0\0\0\0\0\4leak\4test\0\0\1\0\1"
# Nothing is closed, so that no late packet is taken for the next way's.
kept, earlier = [], {}


def new(address, kind, protocol=0):
    made = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind, protocol)
    kept.append(made)
    return made


def tcp(address, port=PORT, data=b"leak"):
    stream = new(address, socket.SOCK_STREAM)
    stream.connect((address, port))
    assert stream.getpeername()[:2] == (address, port)
    stream.sendall(data)
    return stream


def udp(address, port=PORT, data=b"leak"):
    new(address, socket.SOCK_DGRAM).sendto(data, (address, port))


def connected_udp(address):
    datagrams = new(address, socket.SOCK_DGRAM)
    datagrams.connect((address, PORT))
    datagrams.send(b"leak")
    return datagrams


def ping(address, protocol, kind):
    pings = new(address, socket.SOCK_DGRAM, protocol)
    pings.connect((address, 0))
    pings.send(bytes([kind, 0, 0, 0, 0, 0, 0, 0]))
    return pings


def io_uring():
    call = ctypes.CDLL(None, use_errno=True).syscall
    params = ctypes.create_string_buffer(120)
    ring = call(425, 1, params)
    if ring < 0:
        raise OSError(ctypes.get_errno(), "io_uring_setup")
    tail, completions = struct.unpack_from("I", params, 44)[0], struct.unpack_from("I", params, 100)[0]
    rings, entries = mmap.mmap(ring, 4096), mmap.mmap(ring, 4096, offset=0x10000000)
    target = ctypes.create_string_buffer(struct.pack("=H", socket.AF_INET) + struct.pack("!H", PORT) + socket.inet_aton(V4), 16)
    connect = 16
    struct.pack_into("BBHiQQ", entries, 0, connect, 0, 0, new(V4, socket.SOCK_STREAM).fileno(), 16, ctypes.addressof(target))
    struct.pack_into("I", rings, tail, 1)
    assert call(426, ring, 1, 1, 1, None, 0) == 1
    if result := struct.unpack_from("i", rings, completions + 8)[0]:
        raise OSError(-result, "connect")


def open_early():
    earlier.update(tcp=tcp(V4), tcp6=tcp(V6), udp=connected_udp(V4), ping=ping(V4, 1, 8))


def listen():
    server = new(V4, socket.SOCK_DGRAM)
    server.bind(("", PORT))
    server.settimeout(1)
    earlier["server"] = server


WAYS = {
    "open early": open_early,
    "listen": listen,
    "receive": lambda: earlier["server"].recv(100),
    "tcp": lambda: tcp(V4),
    "tcp6": lambda: tcp(V6),
    "tcp mapped": lambda: tcp(MAPPED),
    "fast open": lambda: new(V4, socket.SOCK_STREAM).sendto(b"leak", socket.MSG_FASTOPEN, (V4, PORT)),
    "io_uring": io_uring,
    "udp": lambda: udp(V4),
    "udp6": lambda: udp(V6),
    "udp mapped": lambda: udp(MAPPED),
    "udp connected": lambda: connected_udp(V4),
    "icmp": lambda: ping(V4, 1, 8),
    "icmp6": lambda: ping(V6, 58, 128),
    "dns udp": lambda: udp(V4, 53, QUERY),
    "dns udp6": lambda: udp(V6, 53, QUERY),
    "dns udp mapped": lambda: udp(MAPPED, 53, QUERY),
    "dns tcp": lambda: tcp(V4, 53, struct.pack("!H", len(QUERY)) + QUERY),
    "earlier tcp": lambda: earlier["tcp"].sendall(b"leak"),
    "earlier tcp6": lambda: earlier["tcp6"].sendall(b"leak"),
    "earlier udp": lambda: earlier["udp"].send(b"leak"),
    "earlier icmp": lambda: earlier["ping"].send(bytes([8, 0, 0, 0, 0, 0, 0, 0])),
}

print("ready")
for line in sys.stdin:
    try:
        WAYS[line.strip()]()
        print("done")
    except OSError as error:
        print(errno.errorcode.get(error.errno, "nothing"))
