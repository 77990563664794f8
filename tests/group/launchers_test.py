"""yonder bench all-reduce, whose ranks find each other as any group's do."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

from programs import YONDER, CommandTest, main, run

BRIEFLY = ("bench", "all-reduce", "--size", "8,300K", "--duration", "1ms")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_ranks(variables, *options):
    def run_rank(rank):
        own = {name: value.format(rank=rank) for name, value in variables.items()}
        return run(YONDER, *BRIEFLY, *(word.format(rank=rank) for word in options), env={**os.environ, **own})

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run_rank, range(2)))


class AllReduce(CommandTest):
    def check(self, output, ranks, transport="shm"):
        results = [json.loads(line) for line in output.splitlines()]
        wanted = [(size, ranks, transport) for size in (8, 300 << 10)]
        self.assertEqual([(result["size"], result["ranks"], result["transport"]) for result in results], wanted)
        for result in results:
            self.assertAlmostEqual(result["mb_per_s"] * result["time_us"] / result["size"], 1, places=1)

    def check_ranks(self, ranks, transport="shm"):
        self.assertEqual([(done.returncode, done.stderr) for done in ranks], [(0, "")] * 2)
        self.check("".join(done.stdout for done in ranks), 2, transport)

    def test_it_starts_ranks_on_this_host(self):
        self.check(self.succeed(YONDER, *BRIEFLY, "--nodes", 3, "--transport", "iwarp", "--json"), 3, "iwarp")
        self.assertRegex(self.succeed(YONDER, *BRIEFLY), r"2 ranks on shm\n.*\n +8 B .*\n +300 KiB ")

    def test_under_mpirun(self):
        mpirun = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-np", 3)
        stray = {**os.environ, "RANK": "0", "WORLD_SIZE": "9"}
        self.check(self.succeed(*mpirun, YONDER, *BRIEFLY, "--json", env=stray), 3)

    def test_with_the_variables_of_srun(self):
        step = {"SLURM_PROCID": "{rank}", "SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": str(os.getpid())}
        hosts = {"SLURM_STEP_NODELIST": "127.0.0.[1-2]", "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}
        self.check_ranks(run_ranks({**step, **hosts, "YONDER_TRANSPORT": "IWARP"}, "--json"), "iwarp")

    def test_by_hand(self):
        self.check_ranks(run_ranks({}, "--json", "--rank", "{rank}", "--nodes", "2", "--meet", str(free_port())))

    def test_ranks_that_pin_different_transports_are_told(self):
        variables = {"RANK": "{rank}", "WORLD_SIZE": "2", "YONDER_MEET": f"127.0.0.1:{free_port()}"}
        ranks = [
            subprocess.Popen(
                [YONDER, *BRIEFLY, "--transport", transport],
                env={**os.environ, **variables, "RANK": str(rank)},
                stderr=subprocess.PIPE,
                text=True,
            )
            for rank, transport in enumerate(("shm", "iwarp"))
        ]
        for rank in ranks:
            self.assertRegex(rank.communicate()[1], "rank 1 was started for a group of 2 on iwarp, but rank 0 for")

    def test_bad_input_is_named(self):
        self.expect_failure(run(YONDER, *BRIEFLY[:2], "--size", "6"), 2, "no whole float32s")
        self.expect_failure(run(YONDER, *BRIEFLY, "--rank", "0"), 2, "needs --nodes and --meet")
        spread = {**os.environ, "OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}
        self.expect_failure(run(YONDER, *BRIEFLY, env=spread), 1, "set YONDER_MEET")
        self.expect_failure(run(YONDER, *BRIEFLY, env={**spread, "YONDER_TRANSPORT": "tcp"}), 1, "'tcp' is not shm")


if __name__ == "__main__":
    main()
