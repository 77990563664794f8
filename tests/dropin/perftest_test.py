"""Debian's perftest, whose vendor libraries bring the system's libibverbs along."""

from hosts import HostsTest, main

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


if __name__ == "__main__":
    main()
