"""yonder stats, on real programs and on sockets that misbehave."""

import contextlib
import copy
import json
import os
import pty
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import uuid
from pathlib import Path
from unittest import mock

from programs import PATIENCE, YONDER, CommandTest, main, run, wait_until


class Stats(CommandTest):
    def setUp(self):
        self.prefix = f"@yonder-test-{uuid.uuid4()}-"

    def start_watched(self, *arguments, variable=None):
        with mock.patch.dict(os.environ, YONDER_STATS=variable or self.prefix):
            return self.start(*arguments)

    def start_pair(self):
        """A ping server, and a client that has done one round and then waits."""
        server = self.start_watched("ping", "--listen", "127.0.0.1:0")
        address = server.line_with("listening on ").removeprefix("listening on ")
        client = self.start_watched("ping", address, "--interval", "60s", "--size", "100", "--verbose")
        wait_until(lambda: self.report_of(server)["total"]["sends"] == 2)
        return server, client

    def stats(self, *arguments, **options):
        return run(YONDER, "stats", "--prefix", self.prefix, *arguments, **options)

    def output(self, *arguments):
        return self.succeed(YONDER, "stats", "--prefix", self.prefix, *arguments)

    def report_of(self, program):
        return json.loads(self.output(program.process.pid, "--json"))

    def real_report(self):
        server, client = self.start_pair()
        report = self.report_of(server)
        client.kill()
        server.kill()
        return report

    def pretend(self, pid, answer):
        """A socket that sends what `answer` gives."""
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"\0{self.prefix[1:]}{pid}")
        listener.listen()
        self.addCleanup(listener.close)
        self.addCleanup(listener.shutdown, socket.SHUT_RDWR)

        def serve():
            with contextlib.suppress(OSError):
                while True:
                    with listener.accept()[0] as reader:
                        reader.sendall(answer())

        threading.Thread(target=serve, daemon=True).start()

    def check_with_promtool(self, text):
        if not shutil.which("promtool"):
            self.skipTest("promtool, of the package prometheus, is not installed")
        done = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
        self.assertEqual((done.returncode, done.stdout, done.stderr), (0, "", ""))

    def test_it_finds_each_program_and_gives_its_counts(self):
        server, client = self.start_pair()
        reports = {report["pid"]: report for report in self.results("stats", "--prefix", self.prefix)}
        self.assertEqual(set(reports), {server.process.pid, client.process.pid})
        report = reports[server.process.pid]
        for counted in (report["total"], *report["connections"]):
            self.assertEqual([counted[kind] for kind in ("sends", "receives", "reads", "writes")], [2, 2, 1, 1])
            self.assertEqual((counted["bytes_out"], counted["bytes_in"]), (132, 132))
        served = reports[client.process.pid]["total"]
        self.assertEqual([served[f"served_{kind}"] for kind in ("reads", "writes", "bytes_out")], [1, 1, 100])
        self.assertIn("1 writes, 1 reads, 0 atomics; 100 B out, 100 B in", self.output(client.process.pid))
        self.assertRegex(self.output(client.process.pid, "--prometheus"), r'served_bytes_total{.*"in"} 100\n')
        self.assertEqual([connection["state"] for connection in report["connections"]], ["connected"])
        self.assertGreater(report["pools"][0]["bytes_in_use"], 0)

        text = self.output(server.process.pid)
        self.assertIn(f"yonder (pid {server.process.pid})", text)
        self.assertIn("2 sends, 2 receives, 1 writes, 1 reads, 0 atomics", text)
        self.assertRegex(text, r"\n1 +process \d+ \(yonder\) +shm +connected +6 +132 B +132 B")
        self.assertIn("and 1 more", self.output(server.process.pid, "--connections", "0"))

    def test_the_manual_names_every_field(self):
        report = self.real_report()
        manual = (Path(__file__).parents[2] / "docs/statistics.md").read_text()
        pool = report["pools"][0]
        fields = {*report, *report["total"], *report["connections"][0], *pool, *pool["size_classes"][0]}
        self.assertEqual({field for field in fields if f"`{field}`" not in manual}, set())

    def test_the_default_socket_and_one_at_a_path_are_found(self):
        with tempfile.TemporaryDirectory() as folder:
            for variable in ("1", f"{folder}/app."):
                server = self.start_watched("ping", "--listen", "127.0.0.1:0", variable=variable)
                server.line_with("listening on ")
                asking = (YONDER, "stats", server.process.pid)
                environment = {**os.environ, "YONDER_STATS": variable}
                self.assertIn("0 open, 0 made", self.succeed(*asking, env=environment))
                server.kill()
                self.expect_failure(run(*asking, env=environment), 1, f"no program .* {server.process.pid}")

    def test_promtool_accepts_the_metrics_of_several_programs(self):
        server, _ = self.start_pair()
        text = self.output("--prometheus")
        self.assertIn(
            f'yonder_operations_total{{pid="{server.process.pid}",program="yonder",kind="send"}} 2\n', text
        )
        self.assertEqual(text.count("\nyonder_connection_errors_total{"), 2)
        self.assertNotIn("yonder_connection_", self.output("--prometheus", "--connections", "0"))
        self.check_with_promtool(text)

    def test_a_programs_text_stays_text(self):
        report = self.real_report()
        hostile = '"} 1\nforged \\ \x1b[2J\x9b é'
        report["program"] = report["connections"][0]["peer"] = hostile
        report["counters"] = [
            {"name": "hits", "help": hostile, "kind": "total", "labels": {"who": hostile}, "value": 2**64 - 1},
            {"name": "hits_now", "help": "", "kind": "level", "labels": {}, "value": 3},
        ]
        report["of_a_later_version"] = [{"anything": None}]
        for pid in ("1", "1.1"):
            self.pretend(pid, lambda: json.dumps(report).encode() + b"\n")
        self.assertEqual(self.results("stats", "--prefix", self.prefix), [report, report])
        for text in (self.output(), self.output("--count", "1")):
            self.assertTrue(text.replace("\n", "").isascii() and text.replace("\n", "").isprintable())
            self.assertRegex(text, r"hits +who=.*18446744073709551615")
        metrics = self.output("--prometheus")
        self.assertNotRegex(metrics, "\nforged|\x1b")
        self.assertRegex(metrics, r"\nyonder_app_hits_total\{.*\} 18446744073709551615\n")
        series = [line.rpartition(" ")[0] for line in metrics.split("\n") if not line.startswith("#")]
        self.assertEqual(len(series), len(set(series)))
        self.check_with_promtool(metrics)

    def test_the_live_view_shows_rates_since_the_frame_before(self):
        first = self.real_report()
        second = copy.deepcopy(first)
        for counted in (second["total"], second["connections"][0]):
            counted["uptime_seconds"] += 2
            counted["writes"] += 5000
        second["total"]["cpu_seconds"] += 1
        answers = [second, first]
        self.pretend(1, lambda: json.dumps(answers.pop()).encode() + b"\n")
        frame = self.output("--interval", "10ms", "--count", "2").split("yonder stats: 1 program\n")[2]
        self.assertRegex(frame, r"yonder +1 +50\.0 +0\.0 +[\d.]+ \w+ +2\.50k ")
        self.assertRegex(frame, r"shm +2\.50k ")

    def test_the_live_view_redraws_a_terminal_and_ends_with_ctrl_c(self):
        server, _ = self.start_pair()
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        viewer = subprocess.Popen([YONDER, "stats", "--prefix", self.prefix, "--interval", "20ms"], stdout=terminal)
        self.addCleanup(viewer.kill)
        os.close(terminal)
        seen = b""
        while seen.count(b"\x1b[H") < 3:
            seen += os.read(screen, 65536)
        viewer.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):
            while os.read(screen, 65536):
                pass
        self.assertEqual(viewer.wait(PATIENCE), 0)
        self.assertIn(f"\n{server.process.pid} ".encode(), seen)

    def test_a_stopped_program_is_named_and_the_others_are_shown(self):
        report = self.real_report()
        self.pretend(1, lambda: json.dumps(report).encode() + b"\n")
        stopped = self.start_watched("ping", "--listen", "127.0.0.1:0")
        stopped.line_with("listening on ")
        stopped.process.send_signal(signal.SIGSTOP)
        os.waitpid(stopped.process.pid, os.WUNTRACED)
        done = self.stats("--json", "--timeout", "1s")
        self.expect_failure(done, 1, f"{stopped.process.pid}: no whole report within 1 ?s.*stopped")
        self.assertEqual(json.loads(done.stdout), report)

    def test_a_bad_report_gets_its_cause(self):
        report = self.real_report()
        whole = json.dumps(report).encode() + b"\n"
        cases = {
            b"": "cut short",
            whole[:100]: "cut short, after 100 bytes",
            b"hello\n": "no report",
            whole + whole: "not one line",
            b"[" * 50_000 + b"]" * 50_000 + b"\n": "lacks .* 'version'",
            whole.replace(b'"version": 1', b'"version": 2'): "version 2",
            whole.replace(b'"sends": 2', b'"sends": "2"'): "lacks .* 'sends'",
            whole.replace(b'"counters": []', b'"counters": [{"name": "a b", "help": "", "kind": ""}]'): "bad name",
        }
        for pid, (answer, cause) in enumerate(cases.items(), 1):
            self.pretend(pid, lambda answer=answer: answer)
            with self.subTest(cause=cause):
                self.expect_failure(self.stats(pid), 1, cause)

    def test_no_change_to_a_report_crashes_it(self):
        report = self.real_report()
        chance = random.Random(1)
        for pid in range(1, 101):
            changed = holder = copy.deepcopy(report)
            while True:
                key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
                if not holder[key] or not isinstance(holder[key], (dict, list)) or chance.random() < 0.1:
                    break
                holder = holder[key]
            holder[key] = chance.choice([None, -1, 0, 1.5, 1e19, 1e300, "", [], [[]], {}, True])
            self.pretend(pid, lambda changed=changed: json.dumps(changed).encode() + b"\n")
        for form in ([], ["--prometheus"], ["--count", "2", "--interval", "10ms"]):
            done = self.stats(*form, "--timeout", "60s")
            self.assertEqual(done.returncode, 1)
            self.assertTrue(done.stdout)
            for line in done.stderr.splitlines():
                self.assertRegex(line, r"^yonder: @\S+: the report (lacks|has version)")

    def test_wrong_usage_and_nothing_to_show_are_explained(self):
        self.expect_failure(self.stats(), 1, "YONDER_STATS=1")
        self.expect_failure(run(YONDER, "stats", "--prefix", "/no/such/folder/"), 1, "cannot list /no/such/folder/")
        self.expect_failure(run(YONDER, "stats", "--prefix", "word"), 2, "neither a path")
        for arguments in (["--json", "--prometheus"], ["--watch", "--prometheus"], ["0"], ["--interval", "0"]):
            self.expect_failure(self.stats(*arguments), 2, r"\S")


if __name__ == "__main__":
    main()
