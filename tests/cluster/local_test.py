"""yonder bench cluster, with all ranks on this host."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from programs import PATIENCE, SOURCE, YONDER, CommandTest, main, port_of, run, wait_until

CLUSTER = ("bench", "cluster", "--device", "soft")
BRIEF = ("--duration", "100ms")
ENDLESS = ("--duration", "1h", "--rate", "1MB")


def links_of(nodes):
    return {(source, node["rank"]) for node in nodes for source, rate in enumerate(node["from_mb_per_s"]) if rate}


def children_of(process):
    return [int(word) for word in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


class Patterns(CommandTest):
    def cluster(self, count, *options):
        nodes = self.results(*CLUSTER, "--nodes", count, *options)
        self.assertEqual([node["rank"] for node in nodes], list(range(count)))
        self.assertEqual(sum(node["corrupt"] for node in nodes), 0)
        self.assertEqual(
            sum(node["sent"] for node in nodes), sum(node["received"] + node["lost"] for node in nodes)
        )
        return nodes

    def test_24_nodes_reach_each_other_with_no_loss(self):
        nodes = self.cluster(24, *BRIEF, "--size", "1K", "--depth", "4", "--timeout", "100s")
        self.assertEqual(len(links_of(nodes)), 24 * 23)
        for node in nodes:
            self.assertEqual(node["lost"], 0)
            self.assertGreater(node["out_mb_per_s"], 0)
            self.assertAlmostEqual(node["in_mb_per_s"], sum(node["from_mb_per_s"]), places=3)
            # One host has one clock.
            self.assertLessEqual(abs(node["clock_offset_us"]), node["clock_error_us"])

    def test_each_pattern_uses_its_own_links_over_each_type(self):
        for pattern, links in [
            ("all-to-all", {(a, b) for a in range(3) for b in range(3) if a != b}),
            ("ring", {(0, 1), (1, 2), (2, 0)}),
            ("one-to-all", {(0, 1), (0, 2)}),
            ("all-to-one", {(1, 0), (2, 0)}),
        ]:
            for kind in ("rc", "uc", "ud"):
                with self.subTest(pattern=pattern, kind=kind):
                    options = ("--pattern", pattern, "--type", kind, "--size", "1K", "--rate", "200K")
                    nodes = self.cluster(3, "--duration", "50ms", *options)
                    self.assertEqual(links_of(nodes), links)
                    self.assertEqual(sum(node["lost"] for node in nodes), 0)

    def test_a_set_rate_sends_what_it_says(self):
        for node in self.cluster(3, *BRIEF, "--size", "1000", "--rate", "200KB/s"):
            self.assertEqual(node["sent"], 20)
            self.assertLessEqual(node["out_mb_per_s"], 0.2)
            self.assertLessEqual(node["late_p50_us"], node["late_max_us"])

    def test_datagrams_at_full_speed_account_for_every_message(self):
        self.assertEqual(len(links_of(self.cluster(3, *BRIEF, "--type", "ud"))), 6)

    def test_the_table_has_a_row_for_each_node_and_the_matrix(self):
        text = self.succeed(YONDER, "bench", "cluster", "--nodes", 3, "--device", "iwarp", "--size", "256K", *BRIEF)
        self.assertRegex(text, "^all-to-all over rc on 3 nodes: messages of 256 KiB")
        self.assertEqual(len(re.findall(r"(?m)^   \d( +[\d.]+){4} +0 +0 +[\d.]+  \S+ soft:iwarp$", text)), 3, text)
        self.assertRegex(text, r"\n   1 +[\d.]+\*? +- +[\d.]+\*?\n")


class Ranks(CommandTest):
    def host(self, count, *options):
        """Starts rank 0, and gives it and its address."""
        first = self.start(*CLUSTER, "--nodes", str(count), "--rank", "0", "--meet", "127.0.0.1:0", *options)
        return first, first.line_with("listening on ").removeprefix("listening on ")

    def join(self, address, count, rank, *options):
        return self.start(*CLUSTER, "--nodes", str(count), "--rank", str(rank), "--meet", address, *options)

    def expect_end(self, ranks, cause):
        for rank in ranks:
            status, lines = rank.finish()
            self.assertEqual(status, 1, lines)
            self.assertRegex("\n".join(lines), cause)

    def test_rank_and_size_come_from_a_launchers_environment(self):
        job = {"SLURM_PROCID": "0", "SLURM_NTASKS": "9"}
        for rank_name, size_name, others in [
            ("SLURM_PROCID", "SLURM_NTASKS", {}),
            ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", job),
            ("PMI_RANK", "PMI_SIZE", job),
            ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", job),
        ]:
            command = [YONDER, *CLUSTER, "--duration", "10ms", "--json", "--meet"]
            variables = [{**os.environ, **others, rank_name: str(rank), size_name: "2"} for rank in range(2)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen([*command, "127.0.0.1:0"], env=variables[0], **pipes) as first:
                self.assertEqual(self.succeed(*command, first.stderr.readline().split()[-1], env=variables[1]), "")
                lines = first.communicate(timeout=PATIENCE)[0].splitlines()
            self.assertEqual([json.loads(line)["rank"] for line in lines], [0, 1])

    def test_a_stranger_at_the_meeting_does_no_harm(self):
        first, address = self.host(2, *BRIEF)
        with socket.create_connection(("127.0.0.1", port_of(address))) as stranger:
            stranger.sendall(b"GET / HTTP/1.0\r\n\r\n" * 4)
            run(YONDER, "bench", "send-lat", address, "--duration", "10ms")
            self.assertEqual(self.join(address, 2, 1, *BRIEF).finish(), (0, []))
        self.assertEqual(first.finish()[0], 0)

    def test_missing_ranks_are_named(self):
        first, _ = self.host(4, "--timeout", "100ms")
        self.expect_end([first], "ranks 1-3 of 4 did not come to .* within 100 ?ms")

    def test_a_missing_rank_0_is_named(self):
        with socket.socket() as silent:
            silent.bind(("127.0.0.1", 0))
            second = self.join(f"127.0.0.1:{silent.getsockname()[1]}", 2, 1, "--timeout", "200ms")
            self.expect_end([second], "rank 1 did not find rank 0 at .*127.0.0.1")

    def test_ranks_with_other_options_or_the_same_number_are_named(self):
        first, address = self.host(2)
        self.expect_end([first, self.join(address, 2, 1, "--size", "64")], "rank 1 was started for .* 64 B")
        first, address = self.host(3)
        self.expect_end([first, self.join(address, 3, 2), self.join(address, 3, 2)], "one rank 2 too many")

    def start_traffic(self, *options):
        first, address = self.host(3, *ENDLESS, *options)
        ranks = [first, *(self.join(address, 3, rank, *ENDLESS, *options) for rank in (1, 2))]
        # Rank 0 stops listening once all have come.
        listening = f":{port_of(address):04X} 00000000:0000 0A"
        wait_until(lambda: listening not in Path("/proc/net/tcp").read_text())
        return ranks

    def test_every_rank_names_one_that_dies(self):
        for victim in (0, 2):
            ranks = self.start_traffic()
            ranks.pop(victim).kill()
            self.expect_end(ranks, f"rank {victim} is gone")

    def test_every_rank_names_one_that_is_frozen(self):
        ranks = self.start_traffic("--timeout", "4s")
        ranks.pop().process.send_signal(signal.SIGSTOP)
        self.expect_end(ranks, "rank 2 is gone")

    def test_ctrl_c_ends_all_local_ranks(self):
        test = self.start(*CLUSTER, "--nodes", "3", *ENDLESS)
        wait_until(lambda: len(children_of(test.process)) == 2)
        status = Path(f"/proc/{test.process.pid}/status")
        wait_until(lambda: int(re.search(r"SigCgt:\s+(\w+)", status.read_text())[1], 16) & 2)
        test.press_ctrl_c()
        self.assertEqual(test.finish(), (0, []))


class Usage(CommandTest):
    def test_wrong_usage_exits_2_and_names_the_culprit(self):
        for line, culprit in [
            ("", "give --nodes"),
            ("--nodes 1", "--nodes: '1'"),
            ("--meet 127.0.0.1:1", "environment of mpirun or srun"),
            ("--nodes 2 --rank 1", "--rank needs"),
            ("--nodes 2 --rank 2 --meet 127.0.0.1:1", "ranks 0 to 1"),
            ("--nodes 2 --rank 1 --meet shm://127.0.0.1:1", "over TCP"),
            ("--nodes 2 --pattern star", "--pattern: 'star'"),
            ("--nodes 2 --pattern multicast --type rc", "only over ud"),
            ("--nodes 2 --pattern multicast --group 127.0.0.1", "--group: '127.0.0.1'"),
            ("--nodes 2 --size 8", "--size: '8'"),
            ("--nodes 2 --rate fast", "--rate: 'fast'"),
            ("--nodes 2 --device soft:0", "--device: '0'"),
            ("--nodes 9 --duration 5ms", "before every link has had a slot"),
            ("--nodes 9 --size 64M", "lower --size or --depth"),
        ]:
            with self.subTest(line):
                self.expect_failure(run(YONDER, "bench", "cluster", *line.split()), 2, culprit)

    def test_a_launchers_nonsense_is_named(self):
        variables = {**os.environ, "SLURM_PROCID": "4", "SLURM_NTASKS": "4"}
        self.expect_failure(run(YONDER, *CLUSTER, "--meet", "127.0.0.1:1", env=variables), 2, "SLURM_PROCID: '4'")

    def test_a_datagram_above_the_mtu_is_refused_once(self):
        done = run(YONDER, *CLUSTER, "--nodes", 3, "--type", "ud", "--size", "128K", "--depth", "1")
        self.expect_failure(done, 1, r"^yonder: rank \d: a datagram of 128 KiB exceeds the MTU of .*\n$")

    def test_the_manual_has_each_option_and_field(self):
        manual = (SOURCE / "docs" / "cluster.md").read_text()
        options = re.findall(r"(?m)^  (--[a-z-]+)", self.succeed(YONDER, "bench", "cluster", "--help"))
        for name in [*options, *self.results(*CLUSTER, "--nodes", 2, "--duration", "1ms")[0]]:
            self.assertRegex(manual, f"`{name}[` ]")


if __name__ == "__main__":
    main()
