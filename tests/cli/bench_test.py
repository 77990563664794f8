"""What `yonder bench` measures and prints."""

import itertools
import os
import pty

from programs import YONDER, CommandTest, main, run

TESTS = ["send-lat", "write-lat", "read-lat", "atomic-lat", "send-bw", "write-bw", "read-bw"]
BRIEFLY = ("--duration", "1ms")


class Bench(CommandTest):
    def test_every_test_verifies_on_both_transports_tiers_and_kinds_of_memory(self):
        for api, memory in itertools.product(["connections", "queues"], ["pool", "adopted"]):
            with self.subTest(api=api, memory=memory):
                rows = self.results(
                    "bench",
                    "--api",
                    api,
                    "--memory",
                    memory,
                    "--verify",
                    "--size",
                    "1,70001",
                    "--depth",
                    "8",
                    *BRIEFLY,
                )
                expected = [
                    (transport, test, size, api, memory, True)
                    for transport in ("shm", "iwarp")
                    for test in TESTS
                    for size in ([8] if test == "atomic-lat" else [1, 70001])
                ]
                fields = ["transport", "test", "size", "api", "memory", "verified"]
                self.assertEqual([tuple(row[field] for field in fields) for row in rows], expected)

    def test_unaligned_buffers_a_crc_and_unconfirmed_writes_verify(self):
        for api in ("connections", "queues"):
            rows = self.results(
                "bench",
                "--api",
                api,
                "--offset",
                "3",
                "--crc",
                "--unconfirmed",
                "--verify",
                "--size",
                "1000",
                *BRIEFLY,
            )
            self.assertEqual([row["test"] for row in rows], TESTS * 2)

    def test_with_no_test_it_prints_a_table_of_everything(self):
        heading, *rows = self.succeed(YONDER, "bench", *BRIEFLY).splitlines()
        self.assertRegex(heading, "^test +transport +size +mean us +p50 us +p99 us +MB/s +ops/s$")
        self.assertEqual({tuple(row.split()[:2]) for row in rows}, set(itertools.product(TESTS, ["shm", "iwarp"])))

    def test_the_json_fields_agree_with_each_other(self):
        (row,) = self.results("bench", "write-bw", "--transport", "iwarp", "--size", "4K", "--duration", "20ms")
        self.assertEqual(
            (row["test"], row["transport"], row["size"], row["depth"]), ("write-bw", "iwarp", 4096, 256)
        )
        self.assertAlmostEqual(row["ops_per_s"] * row["mean_us"] / 1e6, 1)
        self.assertAlmostEqual(row["mb_per_s"] * 1e6 / row["ops_per_s"], 4096)
        self.assertGreaterEqual(row["operations"] * row["mean_us"], 20_000)
        self.assertTrue(0 < row["p50_us"] <= row["p99_us"])
        self.assertEqual(row["operations"] % row["ops_per_sample"], 0)

    def test_a_sweep_doubles_the_size(self):
        rows = self.results("bench", "read-lat", "--size", "1K..5K,3", *BRIEFLY)
        self.assertEqual([row["size"] for row in rows], [1024, 2048, 4096, 3])

    def test_a_message_may_exceed_the_default_limit(self):
        (row,) = self.results("bench", "send-lat", "--size", "5M", "--verify", *BRIEFLY)
        self.assertEqual(row["size"], 5 << 20)

    def test_both_ends_may_share_one_core(self):
        core = str(min(os.sched_getaffinity(0)))
        for api in ("connections", "queues"):
            rows = self.results("bench", "--api", api, "--cpus", core, "--size", "8", *BRIEFLY)
            self.assertEqual([row["test"] for row in rows], TESTS * 2)

    def test_a_server_runs_what_each_client_asks_for(self):
        server, address = self.start_server("bench")
        (row,) = self.results("bench", "send-bw", f"iwarp://{address}", "--size", "64", *BRIEFLY)
        self.assertEqual((row["test"], row["transport"]), ("send-bw", "iwarp"))
        rows = self.results("bench", address, "--api", "queues", "--size", "64", *BRIEFLY)
        self.assertEqual([(row["test"], row["transport"]) for row in rows], [(test, "shm") for test in TESTS])
        self.assertEqual(self.stop_server(server), [])

    def test_progress_shows_only_on_a_terminal(self):
        command = (YONDER, "bench", "send-lat", *BRIEFLY)
        self.assertEqual(run(*command).stderr, "")
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.succeed(*command, stderr=terminal)
        os.close(terminal)
        self.assertIn(b"send-lat shm 8 B: 0%", os.read(screen, 4096))


if __name__ == "__main__":
    main()
