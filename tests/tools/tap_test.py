"""yonder tap, with Wireshark and yonder replay as the readers of what it records."""

import itertools
import re
import signal
import socket
import time
from subprocess import PIPE

import plain_peer
from fixtures import CLIENT, SERVER, TRANSPORTS, ToolTest, ninep_conversation, noise
from programs import PATIENCE, YONDER, main, run

CHATTER = [(number % 2, noise(300, number)) for number in range(20)]


class Tap(ToolTest):
    def setUp(self):
        super().setUp()
        self.recording = self.folder / "recording.pcap"
        self.server = plain_peer.Listener(self)

    def start_tap(self, *options, server=None, listen="127.0.0.1:0"):
        arguments = (server or self.server.address, "--output", self.recording, *options)
        self.tap, self.address = self.start_server("tap", *arguments, listen=listen)

    def connect(self, request=b"", reply=b""):
        server = self.threads.submit(self.server.accept, reply)
        return plain_peer.connect(self, self.address, request), server.result()

    def converse(self, peers, conversation):
        for speaker, message in conversation:
            peers[speaker].send(message)
            self.assertTrue(peers[1 - speaker].receive() == message)

    def hang_up(self, peers):
        peers[CLIENT].close()
        self.assertIsNone(peers[SERVER].receive())
        peers[SERVER].close()

    def record(self, conversation, *options):
        self.start_tap(*options)
        peers = self.connect()
        self.converse(peers, conversation)
        self.hang_up(peers)
        self.tap.line_with(f"ended after {len(conversation)} messages: the client closed")
        self.stop_server(self.tap)

    def fields(self, path, *names):
        options = [word for name in names for word in ("-e", name)]
        output = self.wireshark(
            "tshark", "-n", "-r", path, "-o", "tcp.check_checksum:TRUE", "-T", "fields", *options
        )
        return [line.split("\t") for line in output.splitlines()]

    def test_a_9p_conversation_is_decoded_by_wireshark_and_replayed_in_both_roles(self):
        conversation = ninep_conversation(300_000)
        self.record(conversation)
        packets = self.fields(
            self.recording, "9p.msgtype", "9p.msglen", "tcp.checksum.status", "_ws.expert.severity"
        )
        decoded = [(int(kind), int(size)) for kind, size, *_ in packets if kind]
        self.assertEqual(decoded, [(message[4], len(message)) for _, message in conversation])
        self.assertEqual({packet[2] for packet in packets}, {"1"})
        warning = 0x600000
        self.assertLess(max(int(level) for packet in packets for level in packet[3].split(",") if level), warning)
        self.expect_recording_of(self.recording, conversation)
        self.wireshark("editcap", "-F", "pcapng", self.recording, self.folder / "saved.pcapng")
        self.expect_recording_of(self.folder / "saved.pcapng", conversation)

    def test_messages_of_every_size_are_kept_whole(self):
        sizes = (0, 1, 64_999, 65_000, 65_001, 65_535, 65_536, 130_000, 1 << 20)
        conversation = [(speaker, noise(size, speaker)) for size in sizes for speaker in (SERVER, CLIENT)]
        self.record(conversation)
        self.expect_recording_of(self.recording, conversation)

    def test_it_joins_any_two_transports(self):
        data = noise(2_500_000)
        for near, far in itertools.product(TRANSPORTS, repeat=2):
            with self.subTest(near=near, far=far):
                output = self.folder / "output"
                listener, address = self.spawn_listener("cat", "--plain", transport=far, stdout=output)
                self.start_tap(server=address, listen=f"{near}://127.0.0.1:0")
                self.expect_end(self.spawn("cat", "--plain", self.address, stdin=self.file("data", data)), 0)
                self.expect_end(listener, 0)
                self.assertTrue(output.read_bytes() == data)
                self.assertRegex(self.tap.line_with("connection 1: from"), f"over {near} to .* over {far}")
                self.stop_server(self.tap)
        # Both sides of the last recording, to each other.
        server, address = self.start_server("replay", self.recording, listen="shm://127.0.0.1:0")
        self.assertIn("no difference", self.succeed(YONDER, "replay", self.recording, address))
        self.assertEqual(server.finish()[0], 0, server.seen)

    def test_a_burst_is_passed_on_before_the_end(self):
        self.start_tap("--depth", "2", "--delay", "1ms")
        client, server = self.connect()
        burst = [noise(3000, number) for number in range(100)]
        received = self.threads.submit(lambda: list(iter(server.receive, None)))
        for message in burst:
            client.send(message)
        client.close()
        self.assertTrue(received.result() == burst)

    def test_several_clients_are_recorded_apart_with_their_private_data(self):
        self.start_tap()
        pairs = [self.connect(b"from %d" % number, b"to %d" % number) for number in range(3)]
        self.assertEqual([peer.private_data for peer in pairs[2]], [b"to 2", b"from 2"])
        for step in range(4):
            for number, peers in enumerate(pairs):
                self.converse(peers, [CHATTER[4 * number + step]])
        for peers in pairs:
            self.hang_up(peers)
        self.stop_server(self.tap)
        self.assertEqual({stream for (stream,) in self.fields(self.recording, "tcp.stream")}, {"0", "1", "2"})
        self.assertIn("has 3 connections", self.expect_recording_of(self.recording, CHATTER[:4], sides=[CLIENT]))
        self.expect_recording_of(self.recording, CHATTER[8:12], "--connection", "3")
        for side, expected in ((CLIENT, b"to 1"), (SERVER, b"from 1")):
            self.assertEqual(
                self.replay_to_a_peer(side, self.recording, "--connection", "2")[1].private_data, expected
            )

    def test_snapping_shortens_the_file_and_not_what_is_relayed(self):
        conversation = [(CLIENT, b"short"), (SERVER, noise(200_000))]
        self.record(conversation, "--snap", "100")
        self.assertLess(self.recording.stat().st_size, 1500)
        said = self.expect_recording_of(self.recording, conversation, sides=[SERVER])
        self.assertIn("only what was kept is compared", said)
        refused = run(YONDER, "replay", self.recording, "--listen", "0")
        self.expect_failure(
            refused, 1, r"packet 4, at byte \d+: .* snapped to 100 of its 200000 bytes, so it cannot be"
        )

    def test_rotated_files_hold_whole_messages_and_join_up_again(self):
        conversation = [*CHATTER, (CLIENT, noise(100_000)), (SERVER, b"last")]
        self.record(conversation, "--rotate", "2K")
        count = len(list(self.folder.iterdir()))
        files = [self.recording, *(self.folder / f"recording.pcap.{number}" for number in range(1, count))]
        self.assertEqual([path for path in files if path.stat().st_size > 2048], [files[-2]])
        self.expect_recording_of(files[1], CHATTER[4:9], sides=[SERVER])
        self.wireshark("mergecap", "-a", "-w", self.folder / "joined", *files)
        self.expect_recording_of(self.folder / "joined", conversation)

    def test_only_the_newest_files_are_kept(self):
        self.record(CHATTER, "--rotate", "2K", "--keep", "2")
        self.assertEqual(
            sorted(path.name for path in self.folder.iterdir()), ["recording.pcap.3", "recording.pcap.4"]
        )

    def corrupted_chatter(self, *seed):
        self.start_tap("--corrupt", "40%", *seed)
        peers = self.connect()
        delivered = []
        for speaker, message in CHATTER:
            peers[speaker].send(message)
            delivered.append((speaker, peers[1 - speaker].receive()))
        self.hang_up(peers)
        self.stop_server(self.tap)
        return delivered

    def test_a_seed_repeats_its_corruption_and_the_recording_has_what_was_delivered(self):
        unseeded = self.corrupted_chatter()
        seed = re.search(r"--seed (\d+)", "\n".join(self.tap.seen))[1]
        self.assertEqual(self.corrupted_chatter("--seed", seed), unseeded)
        other, delivered = self.corrupted_chatter("--seed", "2"), self.corrupted_chatter("--seed", "1")
        self.assertNotEqual(delivered, other)
        flips = [
            bin(int.from_bytes(sent, "big") ^ int.from_bytes(came, "big")).count("1")
            for (_, sent), (_, came) in zip(CHATTER, delivered)
        ]
        self.assertEqual(set(flips), {0, 1})
        self.assertEqual(sum("flipped a bit" in line for line in self.tap.seen), sum(flips))
        self.expect_recording_of(self.recording, delivered, sides=[SERVER])

    def test_a_drop_ends_both_sides_at_the_same_message_each_time(self):
        counts = []
        for _ in range(2):
            self.start_tap("--drop", "0.1", "--seed", "4")
            client, server = self.connect()
            for count in itertools.count():
                client.send(b"again")
                if server.receive() is None:
                    break
            server.close()
            self.assertIsNone(client.receive())
            client.close()
            self.tap.line_with(f"ended after {count} messages: dropped on purpose")
            counts.append(count)
        self.assertTrue(counts[0] == counts[1] > 0, counts)
        self.expect_recording_of(self.recording, [(CLIENT, b"again")] * count)

    def test_a_delay_is_recorded_and_replayed_at_its_pace(self):
        self.record(CHATTER[:4], "--delay", "50ms..60ms")
        started = time.monotonic()
        self.expect_recording_of(self.recording, CHATTER[:4], "--pace", sides=[CLIENT])
        self.assertGreater(time.monotonic() - started, 0.2)

    def test_a_killed_tap_leaves_every_message_that_it_delivered(self):
        self.start_tap()
        conversation = ninep_conversation(100_000)[:6]
        self.converse(self.connect(), conversation)
        self.tap.kill()
        self.assertEqual(sum(kind != "" for (kind,) in self.fields(self.recording, "9p.msgtype")), 6)
        self.expect_recording_of(self.recording, conversation)

    def test_a_full_disk_stops_it_and_leaves_whole_messages(self):
        in_private_mounts = ("unshare", "--map-root-user", "--mount")
        if run(*in_private_mounts, "mount", "-t", "tmpfs", "none", self.folder).returncode != 0:
            self.skipTest("this user may not make a mount namespace")
        disk = self.folder / "disk"
        disk.mkdir()
        script = 'mount -t tmpfs -o size=128k none "$0" && "$@"; status=$?; cp "$0/full" "$0/.."; exit $status'
        before = (*in_private_mounts, "sh", "-c", script, disk)
        tap, self.address = self.spawn_listener(
            "tap", self.server.address, "--output", disk / "full", before=before
        )
        peers = self.connect()
        self.converse(peers, CHATTER[:2])
        peers[CLIENT].send(bytes(500_000))
        self.assertIsNone(peers[SERVER].receive())
        self.assertEqual(tap.wait(PATIENCE), 1)
        size = (self.folder / "full").stat().st_size
        self.expect_end(tap, 1, f"cannot write to .*full after {size} bytes: No space left on device")
        self.expect_recording_of(self.folder / "full", CHATTER[:2], sides=[SERVER])

    def test_it_records_to_a_pipe_until_that_is_closed(self):
        tap, self.address = self.spawn_listener("tap", self.server.address, "--output", "-", stdout=PIPE)
        peers = self.connect()
        self.converse(peers, CHATTER[:2])
        piped = self.file("piped", tap.stdout.read(1 << 16))
        tap.stdout.close()
        peers[CLIENT].send(b"more")
        self.expect_end(tap, 1, f"cannot write to standard output after {piped.stat().st_size} bytes: Broken pipe")
        self.expect_recording_of(piped, CHATTER[:2], sides=[SERVER])

    def test_it_says_that_it_cannot_relay_one_sided_operations(self):
        cannot = "cannot relay one-sided operations"
        for transport in TRANSPORTS:
            with self.subTest(transport=transport):
                _, address = self.start_server("ping", listen=f"{transport}://127.0.0.1:0")
                self.start_tap(server=address, listen=f"{transport}://127.0.0.1:0")
                self.tap.line_with(cannot)
                self.assertEqual(run(YONDER, "ping", self.address, "--count", "1").returncode, 1)
                self.assertRegex(self.tap.line_with("ended after"), f"the server tried an RDMA .*{cannot}")
                self.expect_failure(run(YONDER, "cat", self.address), 1, cannot)
                self.stop_server(self.tap)

    def test_one_clients_failure_leaves_the_others_alone(self):
        self.start_tap("--max-size", "1K")
        bystanders, (client, server) = self.connect(), self.connect()
        client.send(bytes(1025))
        self.assertIsNone(server.receive())
        server.close()
        self.tap.line_with("--max-size, which is 1 KiB")
        self.threads.submit(self.server.accept, b"not today", reject=True)
        with self.assertRaisesRegex(plain_peer.Rejected, "not today"):
            plain_peer.connect(self, self.address)
        self.server.socket.close()
        with self.assertRaisesRegex(plain_peer.Rejected, "refused|nothing listens"):
            plain_peer.connect(self, self.address)
        self.converse(bystanders, CHATTER[:2])
        self.tap.process.send_signal(signal.SIGTERM)
        self.assertEqual(self.tap.finish()[0], 0, self.tap.seen)

    def test_a_client_beyond_the_limit_is_turned_away_until_another_leaves(self):
        self.start_tap("--max-size", "1K", "--depth", "1")
        pairs = [self.connect() for _ in range(128)]
        with self.assertRaisesRegex(plain_peer.Rejected, "128 clients already"):
            plain_peer.connect(self, self.address)
        self.hang_up(pairs[0])
        self.tap.line_with("connection 1: ended")
        self.converse(self.connect(), CHATTER[:2])

    def test_a_failed_start_names_the_cause_and_spares_an_earlier_recording(self):
        self.recording.write_bytes(b"earlier")
        with socket.create_server(("127.0.0.1", 0)) as taken:
            for listen, output, cause in [
                (taken.getsockname()[1], self.recording, "in use"),
                (0, self.folder / "no" / "file", "cannot create .*no/file: No such file"),
                (0, "/dev/full", "cannot write to /dev/full after 0 bytes: No space"),
            ]:
                self.expect_failure(
                    run(YONDER, "tap", self.server.address, "--listen", listen, "--output", output), 1, cause
                )
        self.assertEqual(self.recording.read_bytes(), b"earlier")

    def test_wrong_usage(self):
        for arguments, culprit in [
            ("--output -", "needs --listen ADDRESS and the server"),
            ("1", "needs --output"),
            ("localhost --output -", "'localhost' needs a port"),
            ("1 --output - --rotate 1M", "--rotate"),
            (f"1 --output {self.folder} --rotate 1M", "--rotate: only a regular file"),
            ("1 --output - --keep 2", "--keep"),
            ("1 --output - --corrupt 2", "--corrupt: '2'"),
            ("1 --output - --delay 2s..1s", "--delay: '1s'"),
        ]:
            self.expect_failure(run(YONDER, "tap", "--listen", "0", *arguments.split()), 2, culprit)

    def test_two_runs_are_told_apart_however_they_are_merged(self):
        talks = [[(CLIENT, b"ask %d" % run), (SERVER, b"answer %d" % run)] * 2 for run in range(2)]
        paths, runs = [self.folder / "first", self.folder / "second"], []
        for self.recording in paths:
            self.start_tap()
            runs.append((self.tap, self.connect()))
        for step in range(4):
            for (_, peers), talk in zip(runs, talks):
                self.converse(peers, talk[step : step + 1])
        for tap, peers in runs:
            self.hang_up(peers)
            tap.line_with("ended after")
            self.stop_server(tap)
        # One time in 16,384, both runs make up the same port.
        distinct = paths[0].read_bytes()[104:106] != paths[1].read_bytes()[104:106]
        for options in [("-a",), ()][: 1 + distinct]:
            self.wireshark("mergecap", *options, "-w", self.recording.with_name("both"), *paths)
            for number, talk in enumerate(talks, 1):
                self.expect_recording_of(self.recording.with_name("both"), talk, "--connection", str(number))

    def test_nothing_is_appended_after_a_write_has_failed(self):
        limit = 1 << 39
        with self.recording.open("wb") as output:
            output.seek(limit - 2000)
            before = ("prlimit", f"--fsize={limit}")
            tap, self.address = self.spawn_listener(
                "tap", self.server.address, "--output", "-", stdout=output, before=before
            )
        peers = self.connect()
        self.converse(peers, [(CLIENT, b"ask"), (SERVER, b"answer")])
        whole = self.recording.stat().st_size
        # Both wait for the tap, and the second would fit.
        tap.send_signal(signal.SIGSTOP)
        peers[CLIENT].send(bytes(5000))
        peers[CLIENT].send(b"short")
        tap.send_signal(signal.SIGCONT)
        self.expect_end(tap, 1, "File too large")
        self.assertEqual(self.recording.stat().st_size, whole)


if __name__ == "__main__":
    main()
