"""`yonder check` on the soft device. profiles_test.py and the lab run it on verbs."""

import os
import signal

from programs import YONDER, CommandTest, main, run

PATIENT = ("--timeout", "1min")


class CheckTest(CommandTest):
    def test_with_no_address_it_passes_on_each_transport_here(self):
        lines = self.results("check", *PATIENT)
        for transport in ("shm", "iwarp"):
            results = {line["check"]: line["result"] for line in lines if line["transport"] == transport}
            self.assertEqual(set(results.values()), {"ok"})
            self.assertLessEqual(
                {"send 0 B", "fetch-add", "revoke a share", "deadline of a send", "close"}, {*results}
            )
        self.assertEqual({*lines[0]}, {"check", "result", "reason", "transport", "device", "driver", "firmware"})

    def test_a_server_serves_one_client_after_another_and_has_nothing_to_say(self):
        server, address = self.start_server("check")
        for transport in ("shm", "iwarp"):
            done = run(YONDER, "check", address, "--transport", transport, *PATIENT)
            self.assertEqual(done.returncode, 0, done.stdout)
            lines = done.stdout.splitlines()
            self.assertRegex(lines[0], f"^ok +send 0 B +{transport} on ")
            self.assertEqual(done.stderr, f"{len(lines)} passed, 0 failed, 0 skipped\n")
        self.assertEqual(self.stop_server(server), [])

    def test_verbs_that_is_asked_for_and_missing_is_a_failure(self):
        self.expect_failure(run(YONDER, "check", "--device", "absent0"), 1, "no RDMA device|absent0|no verbs")

    def test_a_server_of_another_kind_is_refused(self):
        _, address = self.start_server("bench")
        self.expect_failure(run(YONDER, "check", address), 1, "is not yonder check|rejected")

    def test_a_check_that_hangs_fails_and_an_interrupted_run_is_no_success(self):
        server, address = self.start_server("check", listen="iwarp://127.0.0.1:0")
        client = self.start("check", address, "--timeout", "2s")
        client.line_with("send 0 B")
        os.kill(server.process.pid, signal.SIGSTOP)
        self.assertRegex(client.line_with("failed"), "within 2 ?s|timed out")
        client.press_ctrl_c()
        status, rest = client.finish()
        self.assertEqual((status, rest[-1]), (1, "interrupted before the last check"))

    def test_wrong_usage(self):
        for words, cause in [
            (("127.0.0.1", "--listen", ":0"), "not both"),
            (("shm://127.0.0.1", "--transport", "iwarp"), "contradicts"),
            (("--grants", "many"), "--grants: 'many'"),
        ]:
            self.expect_failure(run(YONDER, "check", *words), 2, cause)


if __name__ == "__main__":
    main()
