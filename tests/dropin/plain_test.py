"""Our own verbs program prints what it prints on rxe, over either wire."""

from pathlib import Path

from hosts import HostsTest, main
from programs import run

EXPECTED = Path(__file__).resolve().parent / "plain"


class Plain(HostsTest):
    def check(self, part, *transports):
        for transport in transports:
            with self.subTest(transport=transport):
                done = run(*self.on("near", f"{transport} /run/bin/plain_verbs {part}"))
                self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
                self.assertEqual(done.stdout.splitlines(), (EXPECTED / f"{part}.txt").read_text().splitlines())
        return done.stderr

    def test_it_gives_the_same_results_as_on_rxe(self):
        for part in ("transfers", "failures", "events", "manager"):
            self.assertEqual(self.check(part, "--transport shm", "--transport iwarp"), "")

    def test_a_connection_takes_shm_or_goes_on_to_iwarp(self):
        self.assertEqual(self.check("manager", ""), "")

    def test_what_is_not_supported_fails_and_is_logged_once(self):
        log = self.check("soft_only", "--transport iwarp", "")
        self.assertEqual(log.count("ibv_alloc_mw is not supported\n"), 1)
        self.assertEqual([line.endswith(" is not supported") for line in log.splitlines()], [True] * 6, log)


if __name__ == "__main__":
    main()
