"""`yonder serve` as a command."""

import os
import re
import shlex
import shutil

from exports import ExportTest
from programs import SOURCE, YONDER, main, port_of, run
from wire import IwarpLink, Listening, TcpLink, relay_to


class Serve(ExportTest):
    def need_root(self):
        if os.geteuid() != 0:
            self.skipTest("it needs root")

    def test_it_prints_the_mount_command(self):
        self.serve("--read-only", "--require-privport")
        self.assertEqual(
            self.server.next_line(),
            f"mount it with: mount -t 9p -o trans=rdma,port={port_of(self.address)},privport,ro 127.0.0.1 /mnt",
        )

    def test_wrong_usage_names_the_culprit(self):
        for line, status, cause in [
            ("serve", 2, "needs the directory"),
            ("serve . --allow 10.0.0.0/33", 2, "--allow: '10.0.0.0/33'"),
            ("serve . --message-size 2M", 2, "--message-size: '2M'"),
            ("serve . --user no-such-user", 2, "no user 'no-such-user'"),
            ("serve . --user root", 2, "--as-root"),
            ("serve missing --as-root --listen 0", 1, "cannot export missing: No such file"),
            ("fs 1", 2, "an action"),
            ("fs 1 copy", 2, "'copy' is not one of ls, "),
            ("fs 1 mv a", 2, "mv takes a source and a destination"),
            ("fs 1 cat", 2, "cat needs a path"),
            ("fs 1 rm ''", 2, "empty path"),
            ("fs 1 cat a --json", 2, "--json"),
        ]:
            with self.subTest(line=line):
                self.expect_failure(run(YONDER, *shlex.split(line), cwd=self.export), status, cause)

    def test_the_manual_has_each_option(self):
        manual = (SOURCE / "docs" / "files.md").read_text()
        for command in ("serve", "fs"):
            text = self.succeed(YONDER, command, "--help")
            self.assertIn(f"Examples:\n  yonder {command}", text)
            section = manual.split(f"## yonder {command}\n")[1].split("\n## ")[0]
            for option in re.findall(r"^  (?:-\w,)?(--[a-z-]+)", text, re.MULTILINE):
                self.assertTrue(option == "--help" or option in section, option)

    def test_root_has_to_say_whose_rights_the_clients_get(self):
        self.need_root()
        self.expect_failure(run(YONDER, "serve", self.export, "--listen", "0"), 2, "--user NAME, or --as-root")
        self.scratch.chmod(0o755)
        shutil.chown(self.export, "nobody")
        (self.export / "private").touch(0o640)
        _, self.address = self.start_server("serve", self.export, "--user", "nobody")
        self.fs("mkdir", "made")
        self.assertEqual((self.export / "made").owner(), "nobody")
        self.expect_failure(self.try_fs("cat", "private"), 1, "private: Permission denied")

    def test_allow_turns_other_networks_away_on_each_transport(self):
        self.serve("--allow", "192.0.2.0/24", "--allow", "127.0.0.2")
        for transport in ("shm", "iwarp"):
            done = run(YONDER, "fs", f"{transport}://{self.address}", "ls")
            self.expect_failure(done, 1, "not in an allowed network")
            self.server.line_with(f"over {transport}: rejected")
        self.serve("--allow", "192.0.2.0/24", "--allow", "127.0.0.0/8")
        self.fs("ls")

    def test_require_privport_takes_only_a_reserved_port(self):
        self.serve("--require-privport")
        self.expect_failure(self.try_fs("ls"), 1, "reserved port")
        self.need_root()
        self.fs("ls", "--privport")

    def test_clients_past_the_limit_are_rejected(self):
        self.serve("--max-clients", "1")
        self.connect()
        self.expect_failure(self.try_fs("ls"), 1, "reject")

    def test_diods_clients_work_through_a_relay(self):
        (self.export / "inner").mkdir()
        text = os.urandom(200_000).hex()
        (self.export / "inner" / "file").write_text(text)
        self.serve()
        relay = Listening(self, TcpLink, relay_to(IwarpLink, self.address))
        options = ("-s", relay.address, "-a", "/")
        self.assertEqual(self.succeed("/usr/sbin/diodcat", *options, "inner/file"), text)
        self.assertEqual(self.succeed("/usr/sbin/diodls", *options).split(), ["inner"])
        self.assertRegex(
            self.succeed("/usr/sbin/diodls", *options, "-l", "inner"), r"-rw-r--r--.* 400000 .* file\n"
        )


if __name__ == "__main__":
    main()
