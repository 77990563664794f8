"""yonder run itself: what passes through, and what it refuses."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

from programs import BUILD, YONDER, CommandTest, main, run


class Command(CommandTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def file(self, name, text, mode=0o755):
        path = self.folder / name
        path.write_text(text)
        path.chmod(mode)
        return path

    def test_arguments_pass_through_unread(self):
        words = ["--help", "--transport", "--", "", "info", "a b", "[x,y]", "--version"]
        for start in ([], ["--"], ["--transport", "SHM"], ["--transport=iwarp", "--"]):
            self.assertEqual(self.succeed(YONDER, "run", *start, "printf", r"%s\n", *words).splitlines(), words)

    def test_the_exit_status_and_signals_are_the_programs(self):
        self.assertEqual(run(YONDER, "run", "sh", "-c", "exit 42").returncode, 42)
        running = self.start("run", "sh", "-c", "echo ready; exec sleep 600")
        running.line_with("ready")
        running.process.terminate()
        self.assertEqual(running.finish()[0], -signal.SIGTERM)
        masks = ("grep", "^Sig[BI]", "/proc/self/status")
        self.assertEqual(self.succeed(YONDER, "run", *masks), self.succeed(*masks))

    def test_a_scripts_children_see_the_device_and_other_preloads_stay(self):
        script = self.file("script", '#! /bin/sh -e\nibv_devices\necho "$LD_PRELOAD"\n')
        output = self.succeed(YONDER, "run", script, env={**os.environ, "LD_PRELOAD": "libm.so.6"})
        self.assertRegex(output, r"yonder0.*\nlibm.so.6:/.*libyonder-dropin")

    def test_a_program_with_the_address_sanitizer_sees_the_device(self):
        text = "#include <infiniband/verbs.h>\nint main() { ibv_free_device_list(ibv_get_device_list(nullptr)); }"
        source, program = self.file("main.cpp", text), self.folder / "sanitized"
        self.succeed("g++", "-fsanitize=address", source, "-libverbs", "-o", program)
        self.succeed(YONDER, "run", program)

    def listener(self, first=""):
        """A program that binds an identifier, and prints whether that worked."""
        text = f"""#include <rdma/rdma_cma.h>
            #include <cstdio>
            #include <cstdlib>
            int main() {{
              {first};
              rdma_cm_id* id;
              sockaddr_in here{{AF_INET, 0, {{htobe32(INADDR_LOOPBACK)}}}};
              rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP);
              puts(rdma_bind_addr(id, (sockaddr*)&here) == 0 ? "bound" : "failed");
            }}"""
        self.succeed("g++", self.file("main.cpp", text), "-lrdmacm", "-o", self.folder / "listener")
        return self.folder / "listener"

    def test_the_key_stays_though_the_program_clears_its_environment(self):
        key = self.file("key", "a" * 64, 0o600)
        program = self.listener(f'clearenv(); remove("{key}")')
        done = run(YONDER, "run", "--key-file", key, program)
        self.assertEqual(done.stdout, "failed\n")

    def test_a_program_that_may_have_no_shared_memory_listens_on_iwarp(self):
        self.assertEqual(self.succeed("prlimit", "--fsize=100000", YONDER, "run", self.listener()), "bound\n")

    def test_wrong_usage_exits_2(self):
        for words, cause in [
            ([], "needs a program"),
            (["--"], "needs a program"),
            (["--transport"], "--transport"),
            (["--transport", "verbs", "true"], "'verbs' is not shm or iwarp"),
            (["--port-offset", "65536", "true"], "--port-offset"),
            (["--colour", "true"], "--colour"),
        ]:
            self.expect_failure(run(YONDER, "run", *words), 2, cause)
        self.assertRegex(self.succeed(YONDER, "run", "--help"), "PROGRAM(.|\n)*Examples:\n  yonder run")

    def test_a_program_that_cannot_take_the_library_is_named_with_the_reason(self):
        static = self.folder / "static"
        self.succeed(os.environ.get("CXX", "c++"), "-static", self.file("main.cpp", "int main() {}"), "-o", static)
        cases = [
            ("no-such-program", "no such program is on the PATH"),
            (self.folder / "missing", "No such file"),
            (self.folder, "not an executable file"),
            (self.file("text", "", 0o644), "not an executable file"),
            (static, "statically linked"),
            (self.file("script", f"#!{static}\n"), "static': it is statically linked"),
            (self.file("orphan", "#!/no/shell\n"), "/no/shell': No such file"),
        ]
        for mode in (0o4700, 0o2710):
            copy = Path(shutil.copy(shutil.which("true"), self.folder / oct(mode)))
            copy.chmod(mode)
            cases.append((copy, "set-user-ID or set-group-ID"))
        for program, cause in cases:
            self.expect_failure(run(YONDER, "run", program), 1, f"^yonder: cannot run '.*{cause}")

    def test_it_finds_the_library_under_any_prefix(self):
        prefix = self.folder / "a prefix"
        (prefix / "bin").mkdir(parents=True)
        link = self.folder / "link"
        link.symlink_to(shutil.copy(YONDER, prefix / "bin"))
        self.expect_failure(run(link, "run", "true"), 1, "a prefix/.*libyonder-dropin.* is missing")
        self.succeed("cmake", "--install", BUILD / "src" / "dropin", "--prefix", prefix)
        self.assertIn("yonder0", self.succeed(link, "run", "ibv_devices"))


if __name__ == "__main__":
    main()
