"""How `yonder bench` meets damage, bad peers and Ctrl-C."""

import itertools
import socket

from programs import YONDER, CommandTest, main, port_of, run
from relay import Relay

BRIEFLY = ("--duration", "1ms")
# So many results that it runs for minutes, and prints the first at once.
AT_LENGTH = ("--duration", "50ms", "--size", ",".join(["8"] * 5000), "--json")
# In the payload of the first message, wherever the handshake and the frames' headers end.
IN_FIRST_PAYLOAD = 1000


class BenchFaults(CommandTest):
    def assert_serves(self, address):
        self.assertEqual(len(self.results("bench", "send-lat", address, "--verify", *BRIEFLY)), 1)

    def test_verify_catches_one_flipped_bit_in_every_kind_of_transfer(self):
        server, address = self.start_server("bench")
        for test, way in [
            ("send-lat", "to_server"),
            ("send-lat", "to_client"),
            ("send-bw", "to_server"),
            ("write-lat", "to_server"),
            ("write-lat", "to_client"),
            ("write-bw", "to_server"),
            ("read-lat", "to_client"),
            ("read-bw", "to_client"),
        ]:
            with self.subTest(test=test, way=way):
                relay = Relay(address, **{way: IN_FIRST_PAYLOAD})
                done = run(
                    YONDER, "bench", test, relay.address, "--size", "4K", "--depth", "1", "--verify", *BRIEFLY
                )
                self.expect_failure(done, 1, r"verification failed: byte \d+ of message 0")
                self.assertEqual(done.stdout, "")
        self.stop_server(server)

    def test_with_crc_a_flipped_bit_ends_that_connection_alone(self):
        server, address = self.start_server("bench")
        relay = Relay(address, to_server=IN_FIRST_PAYLOAD)
        done = run(YONDER, "bench", "write-bw", relay.address, "--size", "4K", "--crc", *BRIEFLY)
        self.assertEqual(done.returncode, 1, done.stderr)
        server.line_with("CRC")
        self.assert_serves(address)
        self.stop_server(server)

    def test_the_server_refuses_a_test_that_needs_too_much_memory(self):
        server, address = self.start_server("bench", "--max-memory", "8M")
        self.expect_failure(run(YONDER, "bench", "write-bw", address, "--size", "5M"), 1, "--max-memory is 8 MiB")
        self.assert_serves(address)
        self.stop_server(server)

    def test_the_server_outlives_strangers_and_is_not_held_up_by_a_silent_one(self):
        server, address = self.start_server("bench")
        place = ("127.0.0.1", port_of(address))
        with socket.create_connection(place), socket.create_connection(place) as noisy:
            noisy.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            self.assertEqual(run(YONDER, "ping", address, "--count", "1").returncode, 1)
            self.assert_serves(address)
        self.stop_server(server)

    def test_the_server_outlives_a_client_that_is_killed(self):
        server, address = self.start_server("bench")
        for test, api, transport in itertools.product(
            ["write-lat", "send-bw"], ["connections", "queues"], ["shm", "iwarp"]
        ):
            with self.subTest(test=test, api=api, transport=transport):
                client = self.start("bench", test, address, "--api", api, "--transport", transport, *AT_LENGTH)
                client.line_with("mean_us")
                client.kill()
                self.assert_serves(address)
        self.stop_server(server)

    def test_a_client_fails_when_its_server_is_killed(self):
        for test, api in itertools.product(["write-lat", "read-bw"], ["connections", "queues"]):
            with self.subTest(test=test, api=api):
                server, address = self.start_server("bench")
                client = self.start("bench", test, address, "--api", api, *AT_LENGTH)
                client.line_with("mean_us")
                server.kill()
                status, rest = client.finish()
                self.assertEqual(status, 1)
                self.assertIn("127.0.0.1", rest[-1])

    def test_ctrl_c_ends_both_ends_without_a_complaint(self):
        for test, api in itertools.product(["write-lat", "send-bw"], ["connections", "queues"]):
            with self.subTest(test=test, api=api):
                both = self.start("bench", test, "--api", api, *AT_LENGTH)
                both.line_with("mean_us")
                both.press_ctrl_c()
                status, rest = both.finish()
                self.assertEqual((status, [line for line in rest if "mean_us" not in line]), (0, []))

    def test_killing_the_command_ends_the_server_that_it_started(self):
        both = self.start("bench", "read-lat", *AT_LENGTH)
        both.line_with("mean_us")
        both.process.kill()
        self.assertEqual(both.finish()[0], -9)


if __name__ == "__main__":
    main()
