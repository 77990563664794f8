"""9P2000.L and just enough iWARP, written from the protocols and not from the library."""

import contextlib
import socket
import struct
import threading

from programs import PATIENCE, port_of

NO_FID, NO_TAG = 0xFFFFFFFF, 0xFFFF
RLERROR = 7
# Each request's type and fields: struct's letters, s for a name, d for data, w for a list of names.
REQUESTS = {
    "statfs": (8, "I"),
    "lopen": (12, "II"),
    "lcreate": (14, "IsIII"),
    "symlink": (16, "IssI"),
    "mknod": (18, "IsIIII"),
    "rename": (20, "IIs"),
    "readlink": (22, "I"),
    "getattr": (24, "IQ"),
    "setattr": (26, "IIIIIQQQQQ"),
    "xattrwalk": (30, "IIs"),
    "xattrcreate": (32, "IsQI"),
    "readdir": (40, "IQI"),
    "fsync": (50, "II"),
    "lock": (52, "IBIQQIs"),
    "getlock": (54, "IBQQIs"),
    "link": (70, "IIs"),
    "mkdir": (72, "IsII"),
    "renameat": (74, "IsIs"),
    "unlinkat": (76, "IsI"),
    "version": (100, "Is"),
    "auth": (102, "IssI"),
    "attach": (104, "IIssI"),
    "flush": (108, "H"),
    "walk": (110, "IIw"),
    "read": (116, "IQI"),
    "write": (118, "IQd"),
    "clunk": (120, "I"),
    "remove": (122, "I"),
}
COUNTS = {"s": "H", "d": "I", "w": "H"}


def pack(layout, *values):
    """Numbers that are left out at the end are 0."""
    packed = b""
    for letter, value in zip(layout, [*values, *[0] * len(layout)]):
        value = value.encode() if isinstance(value, str) else value
        if letter not in COUNTS:
            packed += struct.pack("<" + letter, value)
        else:
            packed += pack(COUNTS[letter], len(value)) + (
                pack("s" * len(value), *value) if letter == "w" else value
            )
    return packed


def unpack(layout, data):
    """The values, and the bytes after them."""
    values = []
    for letter in layout:
        number = struct.Struct("<" + COUNTS.get(letter, letter))
        value, data = number.unpack_from(data)[0], data[number.size :]
        if letter == "w":
            value, data = unpack("s" * value, data)
        elif letter in COUNTS:
            value, data = data[:value], data[value:]
        values.append(value)
    return values, data


def message(kind, tag, body):
    return pack("IBH", 7 + len(body), kind, tag) + body


def request(name, tag, *values):
    kind, layout = REQUESTS[name]
    return message(kind, tag, pack(layout, *values))


class TcpLink:
    """9P messages on a stream."""

    def __init__(self, connected):
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.settimeout(PATIENCE)
        self.socket = connected
        self.input = connected.makefile("rb")

    @classmethod
    def connect(cls, address):
        return cls(socket.create_connection(("127.0.0.1", port_of(address)), PATIENCE))

    def take(self, size):
        with contextlib.suppress(ConnectionError):
            if len(data := self.input.read(size)) == size:
                return data
        raise EOFError

    def send(self, data):
        self.socket.sendall(data)

    def receive(self):
        size = self.take(4)
        return size + self.take(int.from_bytes(size, "little") - 4)

    def hang_up(self):
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.input.close()
        self.socket.close()


class IwarpLink(TcpLink):
    """One message in each RDMA Send, with MPA revision 1 and no CRC."""

    SEND, LAST, SEGMENT = 3, 0x40, 60_000

    def __init__(self, connected, accepting=False):
        super().__init__(connected)
        self.sends = 0
        self.socket.sendall(b"" if accepting else b"MPA ID Req Frame\0\1\0\0")
        self.take(int.from_bytes(self.take(20)[18:], "big"))
        self.socket.sendall(b"MPA ID Rep Frame\0\1\0\0" if accepting else b"")

    def send(self, data):
        self.sends += 1
        for offset in range(0, max(len(data), 1), self.SEGMENT):
            control = 1 | (self.LAST if offset + self.SEGMENT >= len(data) else 0)
            body = struct.pack(">BBIIII", control, 0x40 | self.SEND, 0, 0, self.sends, offset)
            body += data[offset : offset + self.SEGMENT]
            self.socket.sendall(struct.pack(">H", len(body)) + body + bytes(-(2 + len(body)) % 4 + 4))

    def receive(self):
        data = b""
        while True:
            size = int.from_bytes(self.take(2), "big")
            body = self.take(size + -(2 + size) % 4 + 4)[:size]
            if body[1] & 0x0F != self.SEND:
                raise EOFError
            data += body[18:]
            if body[0] & self.LAST:
                return data


def accept_iwarp(connected):
    return IwarpLink(connected, accepting=True)


class Listening:
    """Serves each connection to a loopback port on a thread of its own."""

    def __init__(self, test, make_link, serve):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        test.addCleanup(self.listener.close)
        test.addCleanup(self.listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self.accept, args=(make_link, serve), daemon=True).start()

    def accept(self, make_link, serve):
        with contextlib.suppress(OSError):
            while True:
                link = make_link(self.listener.accept()[0])
                threading.Thread(target=self.run, args=(serve, link), daemon=True).start()

    def run(self, serve, link):
        with contextlib.closing(link), contextlib.suppress(EOFError, OSError):
            serve(link)


def relay_to(link_type, address):
    """For Listening: passes whole messages on, in both directions."""

    def carry(source, sink):
        with contextlib.suppress(EOFError, OSError):
            while True:
                sink.send(source.receive())
        sink.hang_up()

    def serve(near):
        with contextlib.closing(link_type.connect(address)) as far:
            back = threading.Thread(target=carry, args=(far, near), daemon=True)
            back.start()
            carry(near, far)
            back.join()

    return serve


class Client:
    """Sends any request. The root is fid 0, and an Rlerror is an OSError."""

    def __init__(self, address, size=1 << 16, attach=True):
        self.link = IwarpLink.connect(address)
        self.size = size
        self.fids = 0
        if attach:
            (self.size, _), _ = unpack("Is", self.call("version", size, "9P2000.L", tag=NO_TAG))
            self.call("attach", 0, NO_FID, "", "", NO_FID)

    def start(self, name, *values, tag):
        self.link.send(request(name, tag, *values))

    def next_reply(self):
        reply = self.link.receive()
        (size, kind, tag), body = unpack("IBH", reply)
        assert size == len(reply) <= max(self.size, 4096), (size, len(reply))
        return kind, tag, body

    def finish(self, name, tag):
        kind, answered, body = self.next_reply()
        assert answered == tag, (answered, tag)
        if kind == RLERROR:
            raise OSError(unpack("I", body)[0][0], name)
        assert kind == REQUESTS[name][0] + 1, kind
        return body

    def call(self, name, *values, tag=1):
        self.start(name, *values, tag=tag)
        return self.finish(name, tag)

    def new_fid(self):
        self.fids += 1
        return self.fids

    def walk(self, *names, start=0):
        fid = self.new_fid()
        if unpack("H", self.call("walk", start, fid, names))[0] != [len(names)]:
            raise OSError(0, "the walk stopped short")
        return fid

    def open(self, *names, flags=0):
        fid = self.walk(*names)
        self.call("lopen", fid, flags)
        return fid

    def create(self, name, flags=2, mode=0o644):
        fid = self.walk()
        self.call("lcreate", fid, name, flags, mode)
        return fid

    def read(self, fid, offset=0, count=4000):
        return self.call("read", fid, offset, count)[4:]

    def stat(self, fid):
        values, _ = unpack("QBIQIIIQQQ", self.call("getattr", fid, 0x7FF))
        return dict(zip("valid type version inode mode uid gid links device size".split(), values))

    def entries(self, fid, offset=0, count=4000):
        """One reply's worth: the inode number, the offset and the name of each."""
        found, data = [], self.call("readdir", fid, offset, count)[4:]
        while data:
            (_, _, inode, after, _, name), data = unpack("BIQQBs", data)
            found.append((inode, after, name))
        return found

    def set_attribute(self, start, name, value, flags=0):
        fid = self.walk(start=start)
        self.call("xattrcreate", fid, name, len(value), flags)
        for offset in range(0, len(value), 1000):
            self.call("write", fid, offset, value[offset : offset + 1000])
        self.call("clunk", fid)

    def attribute(self, start, name):
        fid = self.new_fid()
        self.call("xattrwalk", start, fid, name)
        return self.read(fid)
