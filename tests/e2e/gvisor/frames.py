"""Writes the frame that each line names to an interface, as a network stack gone bad could."""
import socket, struct, sys

OWN, NEIGHBOUR = socket.inet_aton("10.9.0.2"), socket.inet_aton("10.9.0.1")
OWN6, NEIGHBOUR6 = (socket.inet_pton(socket.AF_INET6, it) for it in ("fd09::2", "fd09::1"))
MAC, EVERYONE = bytes.fromhex("020000000077"), b"\xff" * 6
QUERY = b"\0\1\1\0\0\1\0\0\0\0\0\0\6forged\4test\0\0\1\0\1"
ACK, SYN = 0x10, 0x02
# The mark with which the lock's filters know their own answers.
OWN_ANSWER_MARK = 0x50535401


def ipv4(protocol, payload, options=b"", fragment=0, source=OWN):
    size = 20 + len(options)
    header = struct.pack("!BBHHHBBH", 0x40 + size // 4, 0, size + len(payload), 1, fragment, 64, protocol, 0)
    header += source + NEIGHBOUR + options
    checksum = 0xFFFF - sum(struct.unpack(f"!{size // 2}H", header)) % 0xFFFF
    return b"\x08\x00" + header[:10] + struct.pack("!H", checksum) + header[12:] + payload


def ipv6(next_header, payload):
    return b"\x86\xdd" + struct.pack("!IHBB", 6 << 28, len(payload), next_header, 64) + OWN6 + NEIGHBOUR6 + payload


def udp(port, data=b"leak"):
    return struct.pack("!HHHH", 4000, port, 8 + len(data), 0) + data


def tcp(flags, source=8080, destination=7001):
    return struct.pack("!HHIIBBHHH", source, destination, 1, 1, 0x50, flags, 1000, 0, 0) + b"leak"


FRAMES = {
    "other protocol": b"\x88\xb5leak" * 10,
    "vlan": b"\x81\x00\x00\x05" + ipv4(17, udp(7000)),
    "options": ipv4(17, udp(7000), options=b"\1\1\1\0"),
    "fragment": ipv4(17, udp(53), fragment=5),
    "extension header": ipv6(60, bytes([17, 0, 1, 4, 0, 0, 0, 0]) + udp(7000)),
    "gre": ipv4(47, b"leak" * 5),
    "igmp": ipv4(2, b"\x16" + bytes(19)),
    "marked": ipv4(17, udp(7000)),
    "reply": ipv4(6, tcp(ACK)),
    "reply from another port": ipv4(6, tcp(ACK, source=8081)),
    "reply from another address": ipv4(6, tcp(ACK), source=socket.inet_aton("10.9.0.77")),
    "reply to another port": ipv4(6, tcp(ACK, destination=7000)),
    "syn from the open port": ipv4(6, tcp(SYN)),
    "arp": b"\x08\x06\0\1\x08\0\6\4\0\1" + MAC + socket.inet_aton("10.9.0.77") + bytes(6) + NEIGHBOUR,
    "query": ipv4(17, udp(53, QUERY)),
}

wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
wire.bind((sys.argv[1], 0))
for line in sys.stdin:
    name = line.strip()
    wire.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, OWN_ANSWER_MARK if name == "marked" else 0)
    try:
        wire.send(EVERYONE + MAC + FRAMES[name])
        print("done")
    except OSError:
        print("refused")
