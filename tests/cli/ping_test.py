"""`yonder ping` against itself, and against a client written here from the RFCs."""

import socket
import struct

from programs import PATIENCE, YONDER, CommandTest, main, port_of, run
from relay import Relay

WRITE, READ_REQUEST, READ_RESPONSE, SEND = range(4)


class WireClient:
    """Just enough iWARP, with MPA revision 1 and no CRC, to play rping's client well or badly."""

    def __init__(self, test, address):
        self.socket = socket.create_connection(("127.0.0.1", port_of(address)), PATIENCE)
        self.input = self.socket.makefile("rb")
        test.addCleanup(self.socket.close)
        test.addCleanup(self.input.close)
        self.socket.sendall(b"MPA ID Req Frame" + struct.pack(">BBH", 0, 1, 0))
        test.assertEqual(self.input.read(20), b"MPA ID Rep Frame" + struct.pack(">BBH", 0, 1, 0))
        self.sends = 0

    def put_frame(self, body):
        self.socket.sendall(struct.pack(">H", len(body)) + body + bytes(-(2 + len(body)) % 4 + 4))

    def take_frame(self):
        """The opcode, and what follows the two control bytes."""
        (length,) = struct.unpack(">H", self.input.read(2))
        body = self.input.read(length + -(2 + length) % 4 + 4)[:length]
        return body[1] & 0x0F, body[2:]

    def send(self, message):
        self.sends += 1
        self.put_frame(struct.pack(">BBIIII", 0x41, 0x40 | SEND, 0, 0, self.sends, 0) + message)

    def advertise(self, address, key, size):
        self.send(struct.pack(">QII", address, key, size))


class Ping(CommandTest):
    def test_it_prints_each_round_and_a_summary_on_each_transport(self):
        server, address = self.start_server("ping")
        for transport in ("shm", "iwarp"):
            *rounds, summary = self.succeed(YONDER, "ping", f"{transport}://{address}", "--count", "3").splitlines()
            self.assertEqual(
                [line.split(",")[0] for line in rounds], [f"64 bytes from {address}: round {n}" for n in range(3)]
            )
            self.assertRegex(summary, f"^3 rounds with {address} over {transport}, all verified: min .* max .* us$")
            server.line_with("after 3 rounds: done")
        self.stop_server(server)

    def test_json_is_one_summary_at_any_size(self):
        server, address = self.start_server("ping")
        for size in (1, 65, 1 << 20):
            (row,) = self.results("ping", f"iwarp://{address}", "--count", "2", "--size", str(size), "--crc")
            self.assertEqual(
                (row["peer"], row["transport"], row["size"], row["rounds"]), (address, "iwarp", size, 2)
            )
            self.assertTrue(0 < row["min_us"] <= row["mean_us"] <= row["max_us"])
        self.stop_server(server)

    def test_the_server_speaks_rping_and_keeps_a_peers_text_off_the_terminal(self):
        server, address = self.start_server("ping", "--verbose")
        client = WireClient(self, address)
        text = b"a\x1b[2Jb\0rest"
        client.advertise(0x1000, 0x11, len(text))
        opcode, body = client.take_frame()
        sink_key, sink_address, *source = struct.unpack(">IQIIQ", body[16:])
        self.assertEqual((opcode, source), (READ_REQUEST, [len(text), 0x11, 0x1000]))
        client.put_frame(struct.pack(">BBIQ", 0xC1, 0x40 | READ_RESPONSE, sink_key, sink_address) + text)
        opcode, body = client.take_frame()
        self.assertEqual((opcode, len(body[16:])), (SEND, 16))

        client.advertise(0x2000, 0x22, len(text))
        self.assertEqual(client.take_frame(), (WRITE, struct.pack(">IQ", 0x22, 0x2000) + b"a\x1b[2Jb\0"))
        opcode, body = client.take_frame()
        self.assertEqual((opcode, len(body[16:])), (SEND, 16))
        self.assertEqual(server.line_with("ping data"), r"server ping data: a\x1b[2Jb")
        self.stop_server(server)

    def test_the_server_drops_each_bad_client_and_keeps_a_good_one(self):
        server, address = self.start_server("ping", "--timeout", "2s")
        good = self.start("ping", address, "--interval", "10ms")
        good.line_with("round 0")
        write_with_bad_key = struct.pack(">BBIQ", 0xC1, 0x40 | WRITE, 0x1234, 0x1000) + b"data"
        for cause, misbehave in [
            ("sent 5 bytes where", lambda client: client.send(b"short")),
            ("offered 4294967295 bytes", lambda client: client.advertise(0, 0, 0xFFFFFFFF)),
            ("key", lambda client: client.put_frame(write_with_bad_key)),
            ("protocol|malformed|version", lambda client: client.put_frame(b"\xff" * 40)),
            ("time|deadline", lambda client: client.advertise(0x1000, 0x11, 64)),
        ]:
            with self.subTest(cause=cause):
                misbehave(WireClient(self, address))
                self.assertRegex(server.line_with("over iwarp, after 0 rounds"), cause)
        good.press_ctrl_c()
        status, rest = good.finish()
        self.assertEqual(status, 0)
        self.assertIn("all verified", rest[-1])
        self.stop_server(server)

    def test_the_client_notices_a_damaged_echo(self):
        server, address = self.start_server("ping")
        relay = Relay(address, to_client=500)
        done = run(YONDER, "ping", relay.address, "--count", "1", "--size", "1000")
        self.expect_failure(done, 1, "round 0: .* wrote back other bytes")
        self.stop_server(server)

    def test_a_client_whose_server_dies_fails_after_its_summary(self):
        server, address = self.start_server("ping")
        client = self.start("ping", address, "--interval", "10ms")
        client.line_with("round 0")
        server.kill()
        status, rest = client.finish()
        self.assertEqual(status, 1)
        self.assertIn("all verified", rest[-2])
        self.assertRegex(rest[-1], f"^yonder: .*{address}")


if __name__ == "__main__":
    main()
