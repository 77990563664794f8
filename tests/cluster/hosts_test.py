"""yonder bench cluster under mpirun, with each rank in a network namespace of its own.

The test runs inside new user, mount and network namespaces, so it needs no root and reaches no other network.
"""

import json
import os
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from programs import PATIENCE, YONDER, CommandTest, main, run

RANKS = 8
ISOLATE = ["unshare", "--map-root-user", "--mount", "--net"]
# Rank 3's clock is an hour ahead, if the kernel has time namespaces.
SKEW = "unshare --time --monotonic 3600 --fork --kill-child"
INSIDE = "YONDER_CLUSTER_INSIDE"


def address_of(rank):
    return f"192.0.2.{rank + 1}"


@unittest.skipUnless(INSIDE in os.environ, "it needs mpirun, nft and ip, and the right to make namespaces")
class Hosts(CommandTest):
    @classmethod
    def setUpClass(cls):
        lines = ["link set lo up", "link add hub up type bridge mcast_snooping 0"]
        for rank in range(RANKS):
            lines += [
                f"netns add host{rank}",
                f"link add port{rank} up master hub type veth peer wire netns host{rank}",
            ]
        run("mount", "-t", "tmpfs", "run", "/run", check=True)
        for line in lines:
            run("ip", *line.split(), check=True)
        for rank in range(RANKS):
            for line in ("link set lo up", f"address add {address_of(rank)}/24 dev wire", "link set wire up"):
                run("ip", "-n", f"host{rank}", *line.split(), check=True)
        cls.skew = SKEW if run(*SKEW.split(), "true").returncode == 0 else ""

    def mpirun(self, count, *options):
        enter = f'r=$OMPI_COMM_WORLD_RANK; [ $r = 3 ] && skew="{self.skew}"; exec ip netns exec host$r $skew "$@"'
        launcher = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-np", count, "sh", "-c", enter, "sh")
        cluster = (YONDER, "bench", "cluster", "--meet", address_of(0), "--device", "soft", "--size", "1K")
        return run(*launcher, *cluster, *options, env={**os.environ, "TMPDIR": "/run"})

    def nodes(self, count, *options):
        done = self.mpirun(count, "--json", *options)
        self.assertEqual(done.returncode, 0, done.stderr)
        nodes = [json.loads(line) for line in done.stdout.splitlines()]
        self.assertEqual([(node["rank"], node["corrupt"]) for node in nodes], [(rank, 0) for rank in range(count)])
        return nodes

    def drop(self, source, target, which):
        """Only packets with a whole message count, so handshakes and acknowledgements get through."""
        nft = ("ip", "netns", "exec", f"host{target}", "nft")
        rule = f"ip saddr {address_of(source)} meta length > 1000 {which} drop"
        self.succeed(*nft, f"table ip lossy {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}")
        self.addCleanup(self.succeed, *nft, "delete table ip lossy")

    def test_all_to_all_loses_nothing_on_rc_and_finds_a_clock_that_is_ahead(self):
        nodes = self.nodes(RANKS, "--duration", "300ms")
        for node in nodes:
            self.assertEqual((node["lost"], node["device"]), (0, "soft:iwarp"))
            self.assertEqual(sum(rate > 0 for rate in node["from_mb_per_s"]), RANKS - 1)
            ahead = 3600e6 if node["rank"] == 3 and self.skew else 0
            self.assertLessEqual(abs(node["clock_offset_us"] - ahead), node["clock_error_us"] + 1)
            self.assertLess(max(map(abs, node["from_delay_us"])), 100e6)

    def test_a_link_that_drops_packets_is_slow_on_rc(self):
        # TCP needs seconds to get a link's messages through this.
        self.drop(2, 5, "limit rate over 10/second burst 1 packets")
        nodes = self.nodes(RANKS, "--duration", "200ms", "--rate", "560K")
        self.assertEqual(sum(node["lost"] for node in nodes), 0)
        rates = {
            (source, node["rank"]): rate for node in nodes for source, rate in enumerate(node["from_mb_per_s"])
        }
        self.assertEqual(min((rate, link) for link, rate in rates.items() if link[0] != link[1])[1], (2, 5))
        self.assertIn(2, nodes[5]["slow_from"])

    def test_a_link_that_drops_packets_shows_its_losses_in_the_matrix_on_ud(self):
        self.drop(2, 5, "numgen inc mod 2 0")
        done = self.mpirun(RANKS, "--type", "ud", "--duration", "200ms", "--rate", "350K")
        self.assertEqual(done.returncode, 0, done.stderr)
        matrix = [line.split()[1:] for line in done.stdout.split("messages\n")[1].splitlines()[1 : RANKS + 1]]
        marked = [(row, column) for row in range(RANKS) for column in range(RANKS) if "!" in matrix[row][column]]
        self.assertEqual(marked, [(2, 5)], done.stdout)
        self.assertRegex(done.stdout, r"\n2 -> 5: .* 5 received, 5 lost")

    def test_a_link_that_carries_nothing_fails_the_test_on_rc_and_is_named(self):
        self.drop(2, 1, "")
        done = self.mpirun(3, "--duration", "50ms", "--rate", "100K", "--timeout", "4s")
        self.assertNotEqual(done.returncode, 0)
        self.assertRegex(done.stdout, r"\n2 -> 1: 0.00 MB/s, 0 received, 2 lost")
        self.assertIn("rank 1: 2 messages did not arrive", done.stderr)

    def test_multicast_reaches_every_other_rank(self):
        sender, *others = self.nodes(4, "--pattern", "multicast", "--duration", "100ms", "--rate", "100K")
        self.assertEqual((sender["sent"], sender["received"]), (10, 0))
        self.assertEqual([(node["received"], node["lost"]) for node in others], [(10, 0)] * 3)

    def test_multicast_works_between_ranks_on_one_host(self):
        options = ("--pattern", "multicast", "--device", "soft", "--duration", "100ms", "--rate", "100K")
        nodes = self.results("bench", "cluster", "--nodes", 3, *options)
        self.assertEqual([node["received"] for node in nodes], [0, 10, 10])

    def test_a_link_that_carries_nothing_fails_the_test_on_ud(self):
        self.drop(2, 1, "")
        done = self.mpirun(3, "--type", "ud", "--duration", "50ms", "--rate", "100K")
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("rank 1: nothing arrived from rank 2", done.stderr)

    def by_hand(self, places, *options):
        """Each place is a rank's host, and the address at which it finds rank 0. Gives how rank 0 ended."""
        cluster = (
            YONDER,
            "bench",
            "cluster",
            "--device",
            "soft",
            "--duration",
            "100ms",
            "--rate",
            "100K",
            "--json",
        )
        ranks = []
        for rank, (host, meet) in enumerate(places):
            place = ("--nodes", len(places), "--rank", rank, "--meet", meet, "--listen", ":7475", "--size", "1K")
            command = [str(word) for word in ("ip", "netns", "exec", host, *cluster, *place, *options)]
            ranks.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
            self.addCleanup(ranks[-1].kill)
        outputs = [rank.communicate(timeout=PATIENCE) for rank in ranks]
        return subprocess.CompletedProcess([], ranks[0].returncode, *outputs[0])

    def test_ranks_that_met_over_loopback_give_out_the_address_that_the_others_reached(self):
        # This address comes before the right one, and no other host has a route to it.
        decoy = ("ip", "-n", "host0", "address")
        self.succeed(*decoy, "add", "198.51.100.1/32", "dev", "lo")
        self.addCleanup(self.succeed, *decoy, "del", "198.51.100.1/32", "dev", "lo")
        places = [("host0", "127.0.1.1")] * 2 + [("host1", address_of(0))] * 2
        for kind in ("rc", "ud"):
            done = self.by_hand(places, "--type", kind)
            self.assertEqual(done.returncode, 0, done.stderr)
            for node in map(json.loads, done.stdout.splitlines()):
                self.assertEqual(sum(rate > 0 for rate in node["from_mb_per_s"]), 3)

    def test_a_host_with_only_a_link_local_address_says_so(self):
        for line in ("netns add near", "netns add far", "link add wire netns near type veth peer wire netns far"):
            self.succeed("ip", *line.split())
        for host, address in (("near", "fe80::1/64"), ("far", "fe80::2/64")):
            for line in ("link set lo up", f"address add {address} dev wire nodad", "link set wire up"):
                self.succeed("ip", "-n", host, *line.split())
        done = self.by_hand([("near", "[fe80::1%wire]"), ("far", "[fe80::1%wire]")])
        self.expect_failure(done, 1, "its host has no address that the other hosts can use")


if __name__ == "__main__":
    tools = all(shutil.which(tool) for tool in ("mpirun", "nft", "ip", "unshare"))
    if INSIDE not in os.environ and tools and run(*ISOLATE, "true").returncode == 0:
        os.execvpe(
            ISOLATE[0], [*ISOLATE, sys.executable, Path(__file__), *sys.argv[1:]], {**os.environ, INSIDE: "1"}
        )
    main()
