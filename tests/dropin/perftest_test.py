"""Debian's perftest, whose vendor libraries bring the system's libibverbs along."""

from hosts import ADDRESSES, HostsTest, listens, main
from programs import run, wait_until

ROUNDS = 100


class Perftest(HostsTest):
    def check(self, operation, size, *options):
        for measure in ("bw", "lat"):
            for way in ("", "-R"):
                line = f"ib_{operation}_{measure} -F -n {ROUNDS} {way} {' '.join(options)}"
                # The figures after these two are inf or nan if a busy machine upsets its calibration of the clock.
                self.check_pair(line, 18515, f"{line} HOST", rf"\n {size} +{ROUNDS} ")

    def test_send(self):
        self.check("send", 4096, "-s 4096")

    def test_write(self):
        self.check("write", 4096, "-s 4096")

    def test_read(self):
        self.check("read", 4096, "-s 4096")

    def test_atomic(self):
        self.check("atomic", 8)

    def test_queue_pairs_raise_the_soft_limit_on_descriptors_and_name_the_hard_one(self):
        line = "ib_write_bw -F -s 2 -q 200 -n 5 -t 5 -Q 1"
        self.check_pair(f"prlimit -n200: {line}", 18515, f"prlimit -n200: {line} HOST", r"\n 2 +1000 ")
        server = self.start_on("near", line)
        wait_until(lambda: listens(server, 18515))
        self.assertIn("ulimit -n", run(*self.on("far", f"prlimit -n100 {line} {ADDRESSES['near']}")).stderr)


if __name__ == "__main__":
    main()
