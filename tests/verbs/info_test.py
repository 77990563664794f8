"""`yonder info` on any host. The lab checks what it says of a verbs device."""

import resource

from programs import YONDER, CommandTest, main, run


class InfoTest(CommandTest):
    def test_says_of_each_transport_whether_it_works_and_why(self):
        (report,) = self.results("info")
        transports = {found["name"]: found for found in report["transports"]}
        self.assertEqual(list(transports), ["shm", "verbs", "iwarp"])
        self.assertTrue(transports["shm"]["works"] and transports["iwarp"]["works"])
        if all(device["soft"] for device in report["devices"]):
            self.assertFalse(transports["verbs"]["works"])
            self.assertRegex(transports["verbs"]["reason"], "no RDMA device|no verbs transport")

    def test_shows_the_locked_memory_limit(self):
        def lower():
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (32768, 32768))

        self.assertIn("locked-memory limit: 32 KiB", self.succeed(YONDER, "info", preexec_fn=lower))

    def test_names_the_transport_that_a_connect_would_take(self):
        for listen, expected in (("127.0.0.1:0", "shm"), ("iwarp://127.0.0.1:0", "iwarp")):
            server, address = self.start_server("bench", listen=listen)
            (report,) = self.results("info", address.rpartition("/")[2])
            self.assertEqual(report["transport"], expected)
            self.stop_server(server)

    def test_fails_with_each_reason_if_nothing_answers(self):
        server, address = self.start_server("bench")
        self.stop_server(server)
        done = run(YONDER, "info", address)
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stdout, r"(?s)no transport reaches.*shm +no .*iwarp +no .*refused")


if __name__ == "__main__":
    main()
