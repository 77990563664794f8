"""qperf and fio, which fork, and end their waits by signals."""

import itertools

from hosts import ADDRESSES, HostsTest, listens, main
from programs import wait_until

QPERF_TESTS = """rc_bw rc_bi_bw rc_lat rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw rc_rdma_write_lat
rc_rdma_write_poll_lat rc_compare_swap_mr rc_fetch_add_mr ver_rc_compare_swap ver_rc_fetch_add""".split()


class Applications(HostsTest):
    def test_qperf_with_the_rc_tests(self):
        # Each test takes a second at least, so several servers and clients share them out.
        clients = []
        for port, (host, part) in enumerate(itertools.product(ADDRESSES, range(2)), 19765):
            server = self.start_on("near", f"qperf -lp {port}")
            wait_until(lambda: listens(server, port))
            names = QPERF_TESTS[part::2]
            line = f"qperf {ADDRESSES['near']} -lp {port} -cm1 -t 1 -to 60 {' '.join(names)}"
            clients.append((self.start_on(host, line), names))
        for client, names in clients:
            output = self.output_of(client)
            for name in names:
                self.assertRegex(output, rf"(?m)^{name}:\n +\w+ += +[\d.]*[1-9]")

    def test_fio_with_each_verb(self):
        common = "fio --name=job --ioengine=rdma --port=8999 --bs=64k --size=4m"
        for verb in ("write", "read", "send"):
            client = f"{common} --hostname=HOST --verb={verb} --rw=write --iodepth=1"
            self.check_pair(f"{common} --rw=read --iodepth=4", 8999, client, r"err= 0.*\n.*\(4096KiB/", "err= 0")


if __name__ == "__main__":
    main()
