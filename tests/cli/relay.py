"""A TCP relay on loopback that can damage what it carries."""

import contextlib
import socket
import threading

from programs import port_of


class Relay:
    """Carries one connection to a server, and flips a bit of the byte at the given place in each direction."""

    def __init__(self, server_address, to_server=None, to_client=None):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"iwarp://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(
            target=self.serve, args=(port_of(server_address), to_server, to_client), daemon=True
        ).start()

    def serve(self, port, to_server, to_client):
        with self.listener, self.listener.accept()[0] as client, socket.create_connection(
            ("127.0.0.1", port)
        ) as server:
            back = threading.Thread(target=self.carry, args=(server, client, to_client), daemon=True)
            back.start()
            self.carry(client, server, to_server)
            back.join()

    def carry(self, source, sink, victim):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        place = 0
        with contextlib.suppress(OSError):
            while chunk := bytearray(source.recv(1 << 16)):
                if victim is not None and 0 <= victim - place < len(chunk):
                    chunk[victim - place] ^= 1
                place += len(chunk)
                sink.sendall(chunk)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
