"""Our own verbs program prints what it prints on rxe, over either wire."""

import os
from pathlib import Path

from hosts import HostsTest, main
from programs import run

EXPECTED = Path(__file__).resolve().parent / "plain"


class Plain(HostsTest):
    def check(self, part, *transports, **variables):
        for transport in transports:
            with self.subTest(transport=transport):
                done = run(
                    *self.on("near", f"{transport} /run/bin/plain_verbs {part}"), env={**os.environ, **variables}
                )
                self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
                self.assertEqual(done.stdout.splitlines(), (EXPECTED / f"{part}.txt").read_text().splitlines())
        return done.stderr

    def test_it_gives_the_same_results_as_on_rxe(self):
        for part in ("transfers", "failures", "events", "manager"):
            self.assertEqual(self.check(part, "--transport shm", "--transport iwarp"), "")

    def test_a_connection_takes_shm_or_goes_on_to_iwarp(self):
        self.assertEqual(self.check("manager", ""), "")

    def test_windows_and_what_only_the_soft_device_does(self):
        for part in ("windows", "soft_manager", "soft_only"):
            self.assertEqual(self.check(part, "--transport iwarp", ""), "")

    def test_what_is_not_supported_is_a_warning_once(self):
        log = self.check("soft_only", "", YONDER_LOG="warn")
        self.assertEqual(log.count("ibv_import_pd is not supported\n"), 1)
        self.assertEqual(log.count(" is not supported\n"), 6, log)


if __name__ == "__main__":
    main()
