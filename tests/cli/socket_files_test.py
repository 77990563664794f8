"""Every command at a shm:///path address, with the client in a network namespace of its own."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from programs import PATIENCE, YONDER, CommandTest, main, run

ISOLATED = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-current-user"])]
EXPOSE = "--expose-pool-to-other-users"


class SocketFiles(CommandTest):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/tmp")))
        self.shared = self.scratch / "shared"
        self.shared.mkdir()
        self.address = f"shm://{self.shared}/s"

    def serve(self, *arguments, name="s"):
        server = self.start(*arguments, "--listen", f"shm://{self.shared}/{name}")
        self.assertEqual(server.line_with("listening on "), f"listening on shm://{self.shared}/{name}")
        return server

    def client(self, *arguments):
        return self.succeed(*ISOLATED, YONDER, *arguments)

    def stop(self, *servers):
        for server in servers:
            self.stop_server(server)
        self.assertEqual(os.listdir(self.shared), [])

    def test_ping_and_info_and_a_second_server(self):
        server = self.serve("ping")
        self.assertIn(self.address, self.client("ping", self.address, "--count", "2"))
        self.expect_failure(run(YONDER, "ping", "--listen", self.address), 1, "listens at that path already")
        server.kill()
        self.expect_failure(run(YONDER, "ping", self.address), 1, "nothing listens at that path")
        server = self.serve("ping")
        self.assertEqual(json.loads(self.client("info", self.address, "--json"))["transport"], "shm")
        self.stop(server)

    def test_bench_on_both_tiers_and_on_an_adopted_file(self):
        server = self.serve("bench")
        for options in (["--api", "queues"], ["--memory", "file"]):
            lines = self.client("bench", self.address, "--duration", "5ms", "--verify", "--json", *options)
            self.assertEqual({json.loads(line)["transport"] for line in lines.splitlines()}, {"shm"})
        self.stop(server)

    def test_worker_and_its_bench(self):
        servers = [self.serve("bench", "append"), self.serve("worker", name="other")]
        self.assertIn("shm", self.client("bench", "append", self.address, "--duration", "5ms", "--json"))
        self.stop(*servers)

    def test_cat(self):
        server = self.serve("cat")
        subprocess.run([*ISOLATED, YONDER, "cat", self.address], input=b"hello\n", timeout=PATIENCE, check=True)
        self.assertEqual(server.finish(), (0, ["hello"]))
        self.stop()

    def test_serve_fs_tap_and_replay(self):
        (self.scratch / "note").write_text("kept")
        recording = self.scratch / "run.pcap"
        server = self.serve("serve", self.scratch, "--as-root")
        tap = self.serve("tap", self.address, "--output", recording, name="tap")
        self.assertEqual(self.client("fs", f"shm://{self.shared}/tap", "cat", "note"), "kept")
        self.stop_server(tap)
        self.assertIn("played the client", self.client("replay", recording, self.address, "--no-compare"))
        self.stop(server)

    def test_another_user_needs_the_flag_at_both_ends(self):
        if os.geteuid() != 0:
            self.skipTest("only root can start a process of another user")
        self.scratch.chmod(0o755)
        self.shared.chmod(0o755)
        program = shutil.copy(YONDER, self.scratch)
        as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", program]
        ping = [*as_nobody, "ping", "--count", "1"]
        servers = [self.serve("ping", EXPOSE), self.serve("ping", name="closed")]
        servers.append(self.serve("check", EXPOSE, name="check"))
        self.expect_failure(run(*ping, self.address), 1, "expose_pool_to_other_users")
        self.expect_failure(run(*ping, f"shm://{self.shared}/closed", EXPOSE), 1, "expose_pool_to_other_users")
        self.succeed(*ping, self.address, EXPOSE)
        self.succeed(*as_nobody, "check", f"shm://{self.shared}/check", EXPOSE)
        self.stop(*servers)


if __name__ == "__main__":
    main()
