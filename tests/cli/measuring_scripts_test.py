"""The scripts in bench/ run, and do their sums right. No figure is judged here."""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from programs import BUILD, SOURCE, CommandTest, main, run

sys.path.insert(0, str(SOURCE / "bench"))
from harness.cliffs import Cliff, find_cliffs  # noqa: E402


class MeasuringScripts(CommandTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        (self.folder / "bin").symlink_to(BUILD / "bin")  # So that the build's own UCX settings are left alone.

    def records(self, script, *arguments, rounds=1):
        output = self.succeed(
            sys.executable,
            SOURCE / "bench" / script,
            *arguments,
            "--build",
            self.folder,
            "--duration",
            "2ms",
            "--rounds",
            rounds,
            "--format",
            "json",
        )
        return [json.loads(line) for line in output.splitlines()]

    def test_compare_gives_the_median_of_each_rounds_ratio(self):
        bandwidth, latency = self.records(
            "compare", "iwarp/read-lat", "shm/write-bw/64K", "--targets-only", rounds=3
        )
        for record, name, better in ((latency, "iwarp/read-lat/8", -1), (bandwidth, "shm/write-bw/64K", 1)):
            times = record["times_us"]
            ratios = [(limit / ours) ** better for ours, limit in zip(times["yonder"], times["limit"])]
            self.assertEqual((record["cell"], len(ratios)), (name, 3))
            self.assertAlmostEqual(record["ratios"]["limit"]["median"], statistics.median(ratios))
            self.assertAlmostEqual(record["ratios"]["limit"]["least"], min(ratios))
            self.assertEqual(record["met"], better * (statistics.median(ratios) - record["target"]) >= 0)

    def test_compare_takes_ucxs_best_setting_and_replaces_a_damaged_record_of_it(self):
        cache = self.folder / "ucx-settings.json"
        cache.write_text('{"cut short": ')
        (record,) = self.records("compare", "shm/atomic-lat")
        tried = json.loads(cache.read_text())
        self.assertEqual(len(tried), 2)
        self.assertEqual(record["ucx_setting"].split()[0], min(tried, key=tried.get).split()[0])
        self.assertGreater(record["times_us"]["ucx"][0], 0)

    def test_compare_names_a_cell_that_it_does_not_have(self):
        self.expect_failure(run(sys.executable, SOURCE / "bench" / "compare", "shm/jump"), 2, "'shm/jump'")

    def test_compare_gives_speeds_over_those_of_another_build(self):
        (record,) = self.records("compare", "shm/read-lat", "--against", BUILD)
        times = record["times_us"]
        self.assertAlmostEqual(record["ratios"]["old"]["median"], times["old"][0] / times["yonder"][0])

    def test_everyday_runs_each_program_and_its_twin(self):
        cells = ["call/1/x3/,manager", "send/20K/,manager/deadline", "read/64", "write/1M/beside-calls/one-core"]
        records = self.records("everyday", *cells, "shm/read-list/1M", "iwarp/cat,fs-cat/3K")
        self.assertEqual(len({record["cell"] for record in records}), 15)
        for record in records:
            (ours,), (theirs,) = record["rounds"]["yonder"], record["rounds"]["reference"]
            self.assertAlmostEqual(record["rate"]["reference"]["median"], theirs["mean_us"] / ours["mean_us"])
            self.assertAlmostEqual(record["cpu"]["reference"]["median"], ours["cpu_us"] / theirs["cpu_us"])
            self.assertEqual(record["reference"], "alone" if "beside-calls" in record["cell"] else "socket")

    def test_everyday_names_what_is_wrong_with_a_cell(self):
        for cell, cause in (("call", "a size"), ("call/big", "'big'"), ("shm/send/1/wan", "does not cross")):
            self.expect_failure(run(sys.executable, SOURCE / "bench" / "everyday", cell), 2, cause)

    def test_keys_sets_a_key_beside_bare_openssl_and_beside_no_key(self):
        records = self.records("keys")
        self.assertEqual([record["reference"] for record in records], ["bare OpenSSL", *["no key"] * 3])
        for record in records:
            (ours,), (theirs,) = record["times_us"].values()
            self.assertAlmostEqual(record["ratio"]["median"], ours / theirs)

    def test_a_cliff_is_a_steep_doubling_that_the_limit_does_not_share(self):
        cliffs = find_cliffs([1, 2, 4, 8], times=[2, 5, 15, 60], limit=[1, 1, 3, 6])
        self.assertEqual(cliffs, [Cliff(size=8, factor=4)])

    def test_sweep_plots_each_test_and_its_limit(self):
        plot = self.folder / "sweep.svg"
        records = self.records("sweep", "--test", "send-lat", "--test", "read-bw", "--largest", "4", "--plot", plot)
        self.assertEqual([record["sizes"] for record in records], [[1, 2, 4]] * 4)
        lines = ElementTree.parse(plot).findall(".//{*}polyline")
        self.assertEqual([len(line.get("points").split()) for line in lines], [3] * 8)

    def test_every_scenario_gives_figures(self):
        records = self.records("scenarios", "--idle-time", "10ms", "--transport", "iwarp")
        self.assertEqual(
            [record["scenario"] for record in records],
            ["idle", "beside-stream", "sleeping", "one-core", "connects", "grants"],
        )
        self.assertGreater(records[0]["server_kib_each_at_1000"]["median"], 0)

    def test_network_delays_both_contenders_and_removes_its_namespaces(self):
        if os.geteuid() != 0:
            self.skipTest("named network namespaces need root")
        before = self.succeed("ip", "netns", "list")
        latency = self.records("network", "--delay", "1")[0]["times_us"]
        self.assertGreater(min(latency["yonder"] + latency["limit"]), 900)
        self.assertEqual(self.succeed("ip", "netns", "list").count("yonder-bench"), before.count("yonder-bench"))


if __name__ == "__main__":
    main()
