"""yonder worker, yonder bench append and yonder bench scatter."""

import os
import re
import shlex
from unittest import mock

from programs import BUILD, SOURCE, YONDER, CommandTest, main, run

QUICK = ("--duration", "5ms")


class Commands(CommandTest):
    def test_the_worker_announces_itself_and_ends_cleanly(self):
        server, address = self.start_server("worker", "--plugin", BUILD / "lib/table.so")
        self.expect_failure(run(YONDER, "worker", "--listen", address), 1, "in use")
        self.expect_failure(run(YONDER, "bench", "append", address), 1, "is not a server of bench append")
        self.assertEqual(self.stop_server(server), [])

    def test_each_benchmark_measures_both_methods_awaited_and_pipelined(self):
        for test, transport, pieces in (("append", "iwarp", 1), ("scatter", "shm", 64)):
            results = self.results("bench", test, "--transport", transport, "--depth", "8", *QUICK)
            self.assertEqual(
                [(result["method"], result["depth"]) for result in results],
                [("rdma", 1), ("worker", 1), ("rdma", 8), ("worker", 8)],
            )
            for result in results:
                self.assertEqual((result["test"], result["transport"], result["pieces"]), (test, transport, pieces))
                self.assertGreater(result["operations"], 0)

    def test_one_server_takes_both_tests_and_a_log_that_fills_is_emptied(self):
        server = self.start("bench", "scatter", "--listen", "127.0.0.1:0")
        address = server.line_with("listening on ").removeprefix("listening on ")
        table = self.succeed(YONDER, "bench", "append", address, "--size", "3M", "--depth", "6", *QUICK)
        self.assertEqual([line.split()[1] for line in table.splitlines()], ["method", *["rdma", "worker"] * 2])
        self.assertEqual(len(self.results("bench", "scatter", f"iwarp://{address}", "--depth", "1", *QUICK)), 2)
        self.stop_server(server)

    def test_stats_shows_a_workers_counters_by_plugin_and_client(self):
        prefix = f"@yonder-offload-test-{os.getpid()}-"
        with mock.patch.dict(os.environ, YONDER_STATS=prefix):
            server = self.start("bench", "append", "--listen", "127.0.0.1:0")
        address = server.line_with("listening on ").removeprefix("listening on ")
        appends = self.results("bench", "append", address, "--depth", "1", *QUICK)[1]["operations"]
        programs = self.results("stats", "--prefix", prefix)
        (requests,) = [
            each for program in programs for each in program["counters"] if each["name"] == "offload_requests"
        ]
        self.assertEqual(requests["labels"], {"plugin": "builtin", "client": "1"})
        self.assertGreater(requests["value"], appends)

    def test_wrong_usage_exits_2_and_names_the_culprit(self):
        for line, culprit in [
            ("worker", "--listen"),
            ("worker --listen 0 --max-connections 0", "--max-connections: '0'"),
            ("bench append --size 5M", "--size: '5M'"),
            ("bench append --size 4M --depth 100", "--depth"),
            ("bench append --pieces 2", "--pieces"),
            ("bench scatter --size 1M", "--pieces times --size"),
            ("bench scatter 127.0.0.1:1 --listen 0", "not both"),
        ]:
            with self.subTest(line=line):
                self.expect_failure(run(YONDER, *shlex.split(line)), 2, re.escape(culprit))

    def test_the_help_has_examples_and_the_manual_each_option_and_status(self):
        manual = (SOURCE / "docs/offload.md").read_text()
        for command in ("worker", "bench append", "bench scatter"):
            text = self.succeed(YONDER, *command.split(), "--help")
            self.assertIn(f"Examples:\n  yonder {command}", text)
            for option in re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE):
                self.assertIn(option, manual)
        header = (SOURCE / "include/yonder/offload/plugin.h").read_text().split("yonder_status;")[1].split("};")[0]
        for name, number in re.findall(r"YONDER_(\w+) = (\d+),", header)[2:]:
            self.assertIn(f"| {number} | `{name.lower()}` |", manual)


if __name__ == "__main__":
    main()
