"""What every command does with wrong usage and with peers that are not there."""

import os
import re
import shlex
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from programs import PATIENCE, SOURCE, YONDER, CommandTest, main, run

COMMANDS = ["bench", "ping", "info", "check"]
CLIENTS = [("bench", "send-lat"), ("ping",)]
WITHOUT_NETWORK = ("unshare", "--map-root-user", "--net")


class Usage(CommandTest):
    def test_version_is_the_projects(self):
        version = re.search(r"project\(yonder VERSION (\S+)", (SOURCE / "CMakeLists.txt").read_text())[1]
        self.assertEqual(self.succeed(YONDER, "--version"), f"yonder {version}\n")

    def test_each_commands_help_has_an_example_and_the_manual_has_each_option(self):
        overview = self.succeed(YONDER, "--help")
        manual = (SOURCE / "docs" / "commands.md").read_text()
        shared = manual.split("## What they share\n")[1].split("\n## ")[0]
        for command in COMMANDS:
            self.assertRegex(overview, f"\n  {command} ")
            text = self.succeed(YONDER, command, "--help")
            self.assertIn(f"Examples:\n  yonder {command}", text)
            section = manual.split(f"## yonder {command}\n")[1].split("\n## ")[0]
            for option in re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE):
                self.assertIn(option, section + shared)

    def test_wrong_usage_exits_2_and_names_the_culprit(self):
        for line, culprit in [
            ("", "Subcommands"),
            ("frobnicate", "frobnicate"),
            ("bench --colour", "--colour"),
            ("bench send-lat --size", "--size"),
            ("bench sendlat", "'sendlat' is not one of send-lat, "),
            ("bench send-lat --size 12Q", "--size: '12Q'"),
            ("bench send-lat --size=-1", "--size: '-1'"),
            ("bench send-lat --size 0", "--size: '0' is not between 1 B and 1 GiB"),
            ("bench atomic-lat --size 16", "--size: atomic-lat"),
            ("bench atomic-lat --offset 3", "--offset: atomic-lat"),
            ("bench --duration soon", "--duration: 'soon'"),
            ("bench --depth 0", "--depth: '0'"),
            ("bench --cpus 0,1,2", "--cpus: '0,1,2'"),
            ("bench --transport tcp", "--transport: 'tcp'"),
            ("bench --memory heap", "--memory: 'heap'"),
            ("bench --api verbs", "--api: 'verbs'"),
            ("bench send-lat 127.0.0.1:99999", "'127.0.0.1:99999'"),
            ("bench 127.0.0.1:1 send-lat", "the test comes first"),
            ("bench send-lat shm://127.0.0.1:1 --transport iwarp", "contradicts"),
            ("bench send-lat 127.0.0.1:1 --listen 127.0.0.1:0", "not both"),
            ("bench --listen '[::1'", "--listen: malformed address '[::1'"),
            ("ping", "address or --listen"),
            ("ping tcp://127.0.0.1:1", "'tcp://127.0.0.1:1'"),
            ("ping 127.0.0.1:1 --count 0", "--count: '0'"),
            ("ping 127.0.0.1:1 --size 2M", "--size: '2M'"),
            ("ping 127.0.0.1:1 --size '\x1b[2J'", r"'\x1b[2J'"),
            ("info ::1:1", "'::1:1'"),
            ("ping 127.0.0.1:1 -c 0", "yonder: --count: '0'"),
            ("pnig 127.0.0.1:1", "there is no command 'pnig'; did you mean 'ping'?"),
            ("help benhc", "did you mean 'bench'?"),
            ("hlep", "did you mean 'help'?"),
            ("rep", "did you mean 'replay'?"),
            ("xyzzy", "there is no command 'xyzzy'; see --help"),
            ("bench clustre", "did you mean 'cluster'?"),
            ("bench cluster --node=2", "did you mean '--nodes'?"),
            ("ping 127.0.0.1:1 --cuont 1", "did you mean '--count'?"),
        ]:
            with self.subTest(line=line):
                done = run(YONDER, *shlex.split(line))
                self.expect_failure(done, 2, re.escape(culprit))
                self.assertEqual(done.stdout, "")

    def expect_clients_to_fail(self, address, cause, *options, before=()):
        for client in CLIENTS:
            with self.subTest(client=client):
                self.expect_failure(run(*before, YONDER, *client, address, *options), 1, cause)

    def test_a_closed_port_is_named_as_refused(self):
        with socket.socket() as holder:
            holder.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{holder.getsockname()[1]}"
            self.expect_clients_to_fail(address, f"{address}.*(refused|nothing listens)")

    def test_a_silent_peer_times_out(self):
        with socket.create_server(("127.0.0.1", 0)) as silent:
            address = f"127.0.0.1:{silent.getsockname()[1]}"
            self.expect_clients_to_fail(address, f"{address}.*(time|answer|said nothing)", "--timeout", "300ms")

    def test_an_unreachable_peer_and_an_unknown_name_are_told_apart(self):
        if run(*WITHOUT_NETWORK, "true").returncode != 0:
            self.skipTest("this user may not make a network namespace")
        self.expect_clients_to_fail("192.0.2.1:7", "192.0.2.1:7.*unreachable", before=WITHOUT_NETWORK)
        self.expect_clients_to_fail("nowhere.invalid:7", "cannot resolve 'nowhere.invalid'", before=WITHOUT_NETWORK)

    def test_a_port_in_use_is_named(self):
        with socket.create_server(("127.0.0.1", 0)) as taken:
            address = f"127.0.0.1:{taken.getsockname()[1]}"
            for command in ("bench", "ping"):
                self.expect_failure(run(YONDER, command, "--listen", address), 1, f"{address}.*in use")

    def test_output_that_cannot_be_written_is_a_failure(self):
        with open("/dev/full", "w") as full:
            self.expect_failure(
                run(YONDER, "bench", "read-lat", "--duration", "1ms", stdout=full), 1, "No space left"
            )

    def test_help_is_a_command_too(self):
        for words in ((), ("ping",), ("run",), ("bench", "cluster")):
            self.assertEqual(self.succeed(YONDER, "help", *words), self.succeed(YONDER, *words, "--help"))

    def test_ping_takes_the_short_options_of_ping(self):
        _, address = self.start_server("ping")
        short = self.succeed(YONDER, "ping", "-c", 3, "-s", 20, "-i", 0, "--verbose", address).splitlines()
        long = self.succeed(YONDER, "ping", "--count", 3, "--size", 20, "--verbose", address).splitlines()
        self.assertEqual(len(short), len(long))
        self.assertGreaterEqual(len(short), 3)

    def test_a_link_local_address_needs_its_zone(self):
        if run(*WITHOUT_NETWORK, "true").returncode != 0:
            self.skipTest("this user may not make a network namespace")
        advice = re.escape("needs a zone; add the interface, as in [fe80::1%eth0]:7")
        self.expect_clients_to_fail("[fe80::1]:7", advice, before=WITHOUT_NETWORK)
        self.expect_failure(run(*WITHOUT_NETWORK, YONDER, "ping", "--listen", "[fe80::1]:7"), 1, advice)
        self.expect_clients_to_fail("[fe80::1%absent]:7", "names an interface", before=WITHOUT_NETWORK)

    def test_whatever_stops_the_output_gives_status_1_and_the_cause(self):
        _, address = self.start_server("ping")
        reader, unread = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, unread)
        with open("/dev/full", "w") as full, tempfile.TemporaryFile() as long_file:
            # The limit leaves room for the pool, and this file is beyond it.
            long_file.seek(1 << 40)
            for before, output, cause in [
                ((), full, "No space left"),
                ((), unread, "Broken pipe"),
                (("prlimit", f"--fsize={1 << 39}"), long_file, "File too large"),
                (("sh", "-c", 'exec "$@" >&-', "sh"), None, "Bad file descriptor"),
            ]:
                for words in (("--version",), ("--help",), ("help", "fs"), ("info",), ("ping", "-c", 1, address)):
                    with self.subTest(cause=cause, words=words):
                        done = run(*before, YONDER, *words, stdout=output)
                        self.expect_failure(done, 1, f"cannot write to standard output: {cause}")

    def test_a_signal_that_was_ignored_stays_ignored(self):
        for ignored, other in ((signal.SIGHUP, signal.SIGINT), (signal.SIGINT, signal.SIGHUP)):
            before = ("env", "--default-signal", f"--ignore-signal={ignored.name}")
            command = [*before, YONDER, "ping", "--listen", "127.0.0.1:0"]
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
                try:
                    address = server.stderr.readline().split()[-1]
                    mask = re.search(r"SigIgn:\s*(\w+)", Path(f"/proc/{server.pid}/status").read_text())[1]
                    self.assertEqual(int(mask, 16) & 0xFFFF, 1 << ignored - 1)
                    server.send_signal(ignored)
                    self.succeed(YONDER, "ping", "-c", 1, address)
                    server.send_signal(other)
                    self.assertEqual(server.wait(PATIENCE), 0)
                finally:
                    server.kill()


if __name__ == "__main__":
    main()
