"""rdma-core's own programs, as Debian builds them."""

from pathlib import Path

from hosts import ADDRESSES, HostsTest, listens, main
from programs import run, wait_until


class Examples(HostsTest):
    def test_the_programs_have_no_privileges(self):
        status = self.succeed(*self.on("near", "cat /proc/self/status"))
        self.assertRegex(status, r"\nUid:\t[1-9]")
        self.assertRegex(status, r"\nCapEff:\t0+\n")

    def test_ibv_devinfo_shows_one_active_device(self):
        self.assertEqual(self.succeed(*self.on("far", "ibv_devinfo -l")).split(), "1 HCA found: yonder0".split())
        details = self.succeed(*self.on("far", "ibv_devinfo -v"))
        for line in ("hca_id:\tyonder0", "PORT_ACTIVE", "Ethernet", f"::ffff:{ADDRESSES['far']}, RoCE v2"):
            self.assertIn(line, details)

    def test_ping_pongs_polling_and_with_events(self):
        for kind in ("rc", "uc", "ud", "srq"):
            for way in ("", "-e"):
                line = f"ibv_{kind}_pingpong -g 0 -c -n 50 {way}" + (" -q 4 -r 32" if kind == "srq" else "")
                self.check_pair(line, 18515, f"{line} HOST", r"\n50 iters in", r"\n50 iters in")

    def test_ping_pong_by_the_ibv_wr_calls(self):
        line = "ibv_rc_pingpong -g 0 -c -n 50 -N"
        self.check_pair(line, 18515, f"{line} HOST", r"\n50 iters in", r"\n50 iters in")

    def test_rping_with_the_managers_queue_pair_and_with_its_own(self):
        for way in ("", "-q"):
            line = f"rping -a HOST -v -V -C 10 -S 3000 {way}"
            self.check_pair(f"{line} -s", 7174, f"{line} -c", "ping data: rdma-ping-9:", "ping data: rdma-ping-9:")

    def test_ucmatose(self):
        for way in ("-c 4", "-m"):
            self.check_pair(
                f"ucmatose {way}", 7471, f"ucmatose {way} -s HOST", "return status 0", "return status 0"
            )

    def test_udaddy(self):
        self.check_pair(
            "udaddy -c 2", 7174, "udaddy -c 2 -s HOST", "data transfers complete", "data transfers complete"
        )

    def test_rdma_server_and_rdma_client(self):
        self.check_pair("rdma_server", 7471, "rdma_client -s HOST", "rdma_client: end 0", "rdma_server: end 0")

    def test_mckey_reaches_a_group_on_the_other_host(self):
        receiver = self.start_on("near", f"mckey -m 239.1.2.3 -b {ADDRESSES['near']}")
        wait_until(lambda: "030201EF" in Path(f"/proc/{receiver.pid}/net/igmp").read_text())
        self.assertIn(
            "return status 0", self.succeed(*self.on("far", f"mckey -m 239.1.2.3 -b {ADDRESSES['far']} -s"))
        )
        self.assertIn("data transfers complete", self.output_of(receiver))

    def test_a_key_covers_connected_queue_pairs_and_rules_out_datagrams(self):
        self.succeed(*self.on("near", "/run/bin/yonder keygen cluster.key"))
        line = "--key-file cluster.key ibv_rc_pingpong -g 0 -c -n 50"
        self.check_pair(line, 18515, f"{line} HOST", r"\n50 iters in", r"\n50 iters in")
        server = self.start_on("near", "--key-file cluster.key rdma_server")
        wait_until(lambda: listens(server, 7471))
        stranger = run(*self.on("far", f"rdma_client -s {ADDRESSES['near']}"))
        self.assertIn("the listener has a key, and the client has none", stranger.stderr)
        self.succeed(*self.on("far", f"--key-file cluster.key rdma_client -s {ADDRESSES['near']}"))
        self.assertIn("the listener has a key, and the client has none", self.output_of(server))
        datagrams = run(*self.on("near", "--key-file cluster.key ibv_ud_pingpong -g 0"))
        self.expect_failure(datagrams, 1, "cannot protect datagrams")

    def test_with_an_offset_one_number_serves_tcp_and_the_connection_manager(self):
        tcp = self.start_on("near", "nc -l 7471")
        wait_until(lambda: listens(tcp, 7471))
        self.assertIn("Address already in use", run(*self.on("near", "rdma_server")).stderr)
        run_with = "--port-offset 1000"
        self.check_pair(f"{run_with} rdma_server", 8471, f"{run_with} rdma_client -s HOST", "rdma_client: end 0")

    def test_a_pinned_transport_works_or_fails(self):
        server = self.start_on("near", "--transport iwarp rdma_server")
        wait_until(lambda: listens(server, 7471))
        refused = run(*self.on("near", "--transport shm rdma_client"))
        self.assertIn("rdma_connect: Connection refused", refused.stderr)
        self.succeed(*self.on("near", "rdma_client"))
        self.output_of(server)


if __name__ == "__main__":
    main()
