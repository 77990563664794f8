"""Today's build against the last release. .ci/compatibility provides that, and runs this."""

import json
import os
import select
import subprocess
from pathlib import Path

from programs import BUILD, PATIENCE, SOURCE, YONDER, CommandTest, main, run

RELEASE_SOURCE = Path(os.environ["RELEASE_SOURCE"])
RELEASE = Path(os.environ["RELEASE_COMMAND"])
BOTH_WAYS = {"old client": (YONDER, RELEASE), "old server": (RELEASE, YONDER)}
# Inline, copied, just past a receive, fetched, and the largest message by default.
SIZES = [8, 4096, 8193, 65536, 4 << 20]


class Peers(CommandTest):
    def serve(self, program, *arguments):
        command = [program, *arguments, "--listen", "127.0.0.1:0"]
        server = self.enterContext(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.addCleanup(server.kill)
        self.assertTrue(select.select([server.stderr], [], [], PATIENCE)[0])
        line = server.stderr.readline()
        self.assertIn("listening on ", line)
        return line.split()[-1]

    def transport_taken(self, client, address):
        """It is shm, unless its version has changed, which the connection must then give as its reason."""
        done = run(client, "ping", address, "--count", "3", env={**os.environ, "YONDER_LOG": "connection=info"})
        self.assertEqual(done.returncode, 0, done.stderr)
        if " over shm: " in done.stderr:
            return "shm"
        self.assertRegex(done.stderr, r" over iwarp: not shm \(.*version \d+ of the shm protocol")
        return "iwarp"

    def expect_verified(self, client, address, transport, test, sizes, *options):
        listed = ",".join(map(str, sizes))
        command = [client, "bench", test, address, "--size", listed, "--duration", "20ms", "--verify", "--json"]
        results = [json.loads(line) for line in self.succeed(*command, *options).splitlines()]
        seen = [(each["size"], each["transport"], each["verified"], each["operations"] > 0) for each in results]
        self.assertEqual(seen, [(size, transport, True, True) for size in sizes])

    def test_they_connect_both_ways_and_move_verified_data(self):
        for way, (server, client) in BOTH_WAYS.items():
            with self.subTest(way):
                best = self.transport_taken(client, self.serve(server, "ping"))
                address = self.serve(server, "bench")
                for target, transport, options in (
                    (address, best, ["--memory", "pool"]),
                    (address, best, ["--memory", "adopted"]),
                    (f"iwarp://{address}", "iwarp", ["--crc"]),
                ):
                    for test in ("send-lat", "send-bw", "write-bw", "read-bw"):
                        self.expect_verified(client, target, transport, test, SIZES, *options)
                    self.expect_verified(client, target, transport, "atomic-lat", [8], *options)


class Examples(CommandTest):
    def test_those_of_the_release_compile_and_run_with_todays_library(self):
        sources = sorted((RELEASE_SOURCE / "examples").glob("*.cpp"))
        self.assertTrue(sources)
        compiler = ["c++", "-std=c++20", f"-I{SOURCE}/include"]
        library = [f"-L{BUILD}/lib", "-lyonder", f"-Wl,-rpath,{BUILD}/lib"]
        for source in sources:
            with self.subTest(source.name):
                program = source.with_suffix("")
                self.succeed(*compiler, source, *library, "-o", program)
                self.assertEqual(
                    self.succeed(program), (source.parent / "output" / f"{source.stem}.txt").read_text()
                )


if __name__ == "__main__":
    main()
