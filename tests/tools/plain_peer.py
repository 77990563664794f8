"""A peer that sends and receives RDMA Sends over iWARP, and shares no code with yonder."""

import socket
import struct

from programs import PATIENCE, port_of

ENHANCED, REJECTED = 0x10, 0x20
# RFC 6581: peer-to-peer mode, in which the initiator says by an empty Write that it is ready.
DEPTHS = struct.pack(">HH", 0x8001, 0x8001)
TAGGED, LAST = 0x80, 0x40
SEND = 3


class Rejected(Exception):
    pass


class Peer:
    def __init__(self, connection):
        self.socket = connection
        self.socket.settimeout(PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = connection.makefile("rb")
        self.sends = 0
        self.private_data = None

    def greet(self, key, private_data, flags=0):
        body = DEPTHS + private_data
        self.socket.sendall(b"MPA ID %s Frame" % key + struct.pack(">BBH", ENHANCED | flags, 2, len(body)) + body)

    def take_greeting(self):
        flags, _, size = struct.unpack(">16xBBH", self.stream.read(20))
        self.private_data = self.stream.read(size)[len(DEPTHS) :]
        if flags & REJECTED:
            raise Rejected(self.private_data.decode())

    def frame(self, segment):
        padding = bytes(-(2 + len(segment)) % 4)
        self.socket.sendall(struct.pack(">H", len(segment)) + segment + padding + bytes(4))

    def send(self, message):
        self.sends += 1
        for offset in range(0, max(len(message), 1), 30000):
            last = LAST if offset + 30000 >= len(message) else 0
            header = struct.pack(">BBIIII", last | 1, 0x40 | SEND, 0, 0, self.sends, offset)
            self.frame(header + message[offset : offset + 30000])

    def write(self, key, data):
        self.frame(struct.pack(">BBIQ", TAGGED | LAST | 1, 0x40, key, 0) + data)

    def receive(self):
        """None once the other end has closed, or ended the connection with a Terminate."""
        message = b""
        while prefix := self.stream.read(2):
            (size,) = struct.unpack(">H", prefix)
            segment = self.stream.read(size + -(2 + size) % 4 + 4)[:size]
            if segment[0] & TAGGED:
                continue
            if segment[1] & 0xF != SEND:
                break
            message += segment[18:]
            if segment[0] & LAST:
                return message
        return None

    def close(self):
        self.stream.close()
        self.socket.close()


def connect(test, address, private_data=b""):
    peer = Peer(socket.create_connection(("127.0.0.1", port_of(address))))
    test.addCleanup(peer.close)
    peer.greet(b"Req", private_data)
    peer.take_greeting()
    peer.write(0, b"")
    return peer


class Listener:
    def __init__(self, test):
        self.test = test
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.socket.settimeout(PATIENCE)
        test.addCleanup(self.socket.close)
        self.address = f"iwarp://127.0.0.1:{self.socket.getsockname()[1]}"

    def accept(self, private_data=b"", reject=False):
        peer = Peer(self.socket.accept()[0])
        self.test.addCleanup(peer.close)
        peer.take_greeting()
        peer.greet(b"Rep", private_data, REJECTED if reject else 0)
        return peer
