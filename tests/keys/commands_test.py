"""yonder keygen, and every command with a key."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from programs import PATIENCE, YONDER, CommandTest, main, port_of, run

QUICK = ("--duration", "1ms")
KEYLESS_CLIENT = "the listener has a key, and the client has none"
OWN_NETWORK = ("unshare", "--map-root-user", "--net")


class Keyed(CommandTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.key = self.folder / "cluster.key"
        self.succeed(YONDER, "keygen", self.key)
        self.hex = self.key.read_text().strip()
        self.keyed = ("--key-file", self.key)


class Keygen(Keyed):
    def test_it_makes_a_new_private_key_whatever_the_umask_and_prints_none_of_it(self):
        done = run(YONDER, "keygen", "other.key", cwd=self.folder, umask=0o277)
        other = self.folder / "other.key"
        self.assertRegex(other.read_text(), r"\A[0-9a-f]{64}\n\Z")
        self.assertNotEqual(other.read_text().strip(), self.hex)
        self.assertEqual([path.stat().st_mode & 0o777 for path in (self.key, other)], [0o600, 0o600])
        self.assertNotIn(other.read_text()[:8], done.stdout + done.stderr)

    def test_it_overwrites_nothing_and_follows_no_link(self):
        (self.folder / "link").symlink_to("target")
        for name in ("cluster.key", "link"):
            self.expect_failure(run(YONDER, "keygen", self.folder / name), 1, "exists, and is not overwritten")
        self.assertEqual(self.key.read_text().strip(), self.hex)
        self.assertFalse((self.folder / "target").exists())
        self.expect_failure(run(YONDER, "keygen", self.folder / "no/such"), 1, "No such file")
        self.expect_failure(run(YONDER, "keygen"), 2, "needs the name")

    def test_the_variable_may_be_set_before_its_file_is_made(self):
        later = self.folder / "later.key"
        self.succeed(YONDER, "keygen", later, env={**os.environ, "YONDER_KEY_FILE": str(later)})


class Commands(Keyed):
    def test_no_command_runs_with_a_bad_key_file(self):
        overview = self.succeed(YONDER, "--help").split("Subcommands:")[1]
        commands = set(re.findall(r"^  ([a-z]+) ", overview, re.MULTILINE)) - {"keygen", "help", "yonder"}
        self.assertGreater(len(commands), 10)
        self.key.chmod(0o666)
        for command in sorted(commands) + ["bench cluster", "bench append"]:
            with self.subTest(command=command):
                self.expect_failure(run(YONDER, *command.split(), *self.keyed), 1, "writable by others")
        missing = {**os.environ, "YONDER_KEY_FILE": str(self.folder / "missing")}
        self.expect_failure(run(YONDER, "ping", "--listen", "0", env=missing), 1, "missing': No such file")
        self.expect_failure(run(YONDER, "ping", "--listen", "0", "--key-file", ""), 2, "--key-file")

    def test_each_server_takes_only_clients_with_its_key(self):
        for server_words, client_words in [
            (["ping"], ["ping", "ADDRESS", "--count", "1"]),
            (["bench"], ["bench", "write-bw", "ADDRESS", "--size", "64K", "--verify", *QUICK]),
            (["bench"], ["bench", "send-lat", "iwarp://ADDRESS", "--size", "8", "--api", "queues", *QUICK]),
            (["bench", "append"], ["bench", "append", "iwarp://ADDRESS", "--depth", "1", *QUICK]),
            (["serve", self.folder, "--as-root"], ["fs", "iwarp://ADDRESS", "ls"]),
            (["worker"], ["info", "ADDRESS"]),
            (["cat"], ["cat", "iwarp://ADDRESS"]),
        ]:
            with self.subTest(client=client_words):
                server = self.start(*server_words, "--listen", "127.0.0.1:0", *self.keyed)
                address = server.line_with("listening on ").removeprefix("listening on ")
                client = [word.replace("ADDRESS", address) for word in client_words]
                stranger = run(YONDER, *client)
                self.assertEqual(stranger.returncode, 1)
                self.assertIn(KEYLESS_CLIENT, stranger.stdout + stranger.stderr)
                server.line_with(KEYLESS_CLIENT)
                self.succeed(YONDER, *client, env={**os.environ, "YONDER_KEY_FILE": str(self.key)})
                server.kill()

    def test_a_server_that_becomes_another_user_keeps_the_key_that_only_root_can_read(self):
        export = self.folder / "export"
        export.mkdir()
        (export / "file").touch()
        self.folder.chmod(0o755)
        user = ("--user", "nobody") if os.geteuid() == 0 else ()
        server, address = self.start_server("serve", export, *user, *self.keyed)
        server.line_with("Linux cannot mount with a key")
        self.assertIn("file", self.succeed(YONDER, "fs", *self.keyed, address, "ls"))
        self.expect_failure(run(YONDER, "fs", f"iwarp://{address}", "ls"), 1, KEYLESS_CLIENT)

    def test_a_cluster_meets_with_it_and_refuses_datagrams(self):
        cluster = ("bench", "cluster", "--nodes", "2", "--duration", "20ms", "--size", "1K", *self.keyed)
        self.assertEqual([node["received"] > 0 for node in self.results(*cluster)], [True, True])
        self.expect_failure(run(YONDER, *cluster, "--type", "ud"), 1, "cannot protect datagrams")
        verbs = run(YONDER, "bench", "send-lat", "--transport", "verbs", *self.keyed)
        self.expect_failure(verbs, 1, "cannot protect verbs")

    def test_a_group_meets_with_it_and_a_rank_without_it_cannot_join(self):
        for transport in ("shm", "iwarp"):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                meet = f"127.0.0.1:{probe.getsockname()[1]}"
            line = ("bench", "all-reduce", "--size", "300K", "--nodes", "2", "--meet", meet, *QUICK)
            line += ("--transport", transport, "--json")
            first = self.start(*line, "--rank", "0", *self.keyed)
            self.expect_failure(run(YONDER, *line, "--rank", "1"), 1, KEYLESS_CLIENT)
            self.succeed(YONDER, *line, "--rank", "1", *self.keyed)
            self.assertEqual(first.finish()[0], 0, first.seen)
            self.assertIn(f'"transport":"{transport}"', first.seen[-1])

    def test_info_and_stats_say_what_is_protected(self):
        def protection(items):
            return {
                item.get("name") or item["transport"]: (item["authenticated"], item["encrypted"]) for item in items
            }

        expected = {"shm": (True, False), "iwarp": (True, True)}
        (info,) = self.results("info", *self.keyed)
        self.assertEqual(protection(info["transports"]), {**expected, "verbs": (False, False)})
        self.assertEqual(info["key"], {"file": str(self.key), "keys": 1})
        self.assertIn("no key", self.succeed(YONDER, "info"))

        prefix = f"@yonder-keys-test-{os.getpid()}-"
        with mock.patch.dict(os.environ, YONDER_STATS=prefix):
            _, address = self.start_server("ping", *self.keyed)
        for transport in expected:
            self.start("ping", f"{transport}://{address}", "--count", "100000", *self.keyed).next_line()
        (program,) = self.results("stats", "--prefix", prefix)
        self.assertEqual(protection(program["connections"]), expected)
        self.assertRegex(self.succeed(YONDER, "stats", "--prefix", prefix), r"iwarp .* encrypted")

    def test_no_log_recording_or_argument_has_the_key(self):
        recording = self.folder / "ping.pcap"
        with mock.patch.dict(os.environ, YONDER_LOG="debug", YONDER_KEY_FILE=str(self.key)):
            server, address = self.start_server("cat", "--plain", listen="iwarp://127.0.0.1:0")
            tap, tapped = self.start_server("tap", address, "--output", recording, listen="shm://127.0.0.1:0")
            client = subprocess.run(
                [YONDER, "cat", "--plain", tapped],
                input=b"through the tap\n",
                capture_output=True,
                timeout=PATIENCE,
            )
        self.assertEqual(client.returncode, 0, client.stderr)
        server.line_with("through the tap")
        arguments = Path(f"/proc/{tap.process.pid}/cmdline").read_bytes()
        self.stop_server(tap)
        self.assertIn(b"through the tap", recording.read_bytes())
        seen = "".join(server.seen + tap.seen).encode() + client.stderr + recording.read_bytes() + arguments
        for form in (self.hex[:16].encode(), bytes.fromhex(self.hex[:16])):
            self.assertNotIn(form, seen)

    @unittest.skipUnless(shutil.which("openssl"), "it needs the openssl command")
    def test_openssl_completes_a_handshake_with_any_of_a_listeners_keys_and_no_other(self):
        self.key.write_text(f"{'1' * 64}\n{self.hex}\n")
        server, address = self.start_server("ping", *self.keyed)
        client = ("openssl", "s_client", "-connect", f"127.0.0.1:{port_of(address)}", "-psk_identity", "yonder")
        output = self.succeed(*client, "-tls1_3", "-psk", self.hex)
        self.assertIn("Reused, TLSv1.3, Cipher is TLS_AES_128_GCM_SHA256", output)
        self.assertRegex(output, "Temp Key: |Negotiated TLS1.3 group: X")
        for words in (("-tls1_3", "-psk", "2" * 64), ("-tls1_2", "-psk", self.hex), ("-tls1_3",)):
            self.assertNotEqual(run(*client, *words).returncode, 0)
        server.line_with("wrong key")

    @unittest.skipUnless(run(*OWN_NETWORK, "true").returncode == 0, "it needs the right to make namespaces")
    def test_a_server_beyond_loopback_warns_once_unless_it_has_a_key(self):
        for listen, options, warnings in [(":0", (), 1), (":0", self.keyed, 0), ("127.0.0.1:0", (), 0)]:
            line = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", YONDER, "worker", "--listen", listen]
            with subprocess.Popen([*OWN_NETWORK, *line, *options], stderr=subprocess.PIPE, text=True) as server:
                first = server.stderr.readline()
                server.terminate()
                rest = server.stderr.readlines()
            self.assertIn("listening on", first)
            self.assertEqual(["whoever reaches this port" in line for line in rest], [True] * warnings)

    @unittest.skipUnless(run(*OWN_NETWORK, "true").returncode == 0, "it needs the right to make namespaces")
    def test_the_first_rank_of_all_reduce_warns_too(self):
        for host, options, warnings in [("0.0.0.0", (), 1), ("0.0.0.0", self.keyed, 0), ("127.0.0.1", (), 0)]:
            line = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", YONDER, "bench", "all-reduce", *options]
            alone = run(*OWN_NETWORK, *line, "--meet", host, "--nodes", "2", "--rank", "0", "--timeout", "1ms")
            self.assertIn("did not come", alone.stderr)
            self.assertEqual(alone.stderr.count("whoever reaches this port"), warnings)


if __name__ == "__main__":
    main()
