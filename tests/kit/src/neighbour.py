"""Listens on the far end of the run's veth. At each marker, says how many packets came since the last."""
import itertools, socket

listeners = []
for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
    for address in itertools.product(["::ffff:10.9.0.1", "fd09::1"], [7000, 53]):
        listener = socket.socket(socket.AF_INET6, kind)
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen(100)
        listeners.append(listener)

wire = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
wire.bind(("outside", 0))
print("ready")
count = 0
while True:
    packet, (_, protocol, direction, *_) = wire.recvfrom(65536)
    # ARP, neighbour discovery and multicast reports are the kernel's own.
    discovery = protocol == 0x86DD and (packet[6] == 0 or packet[6] == 58 and packet[40] >= 130)
    if direction == socket.PACKET_OUTGOING or protocol == 0x0806 or discovery:
        continue
    if packet.endswith(b"marker\n"):
        print(count)
        count = 0
    else:
        count += 1
