"""Plugins that are built outside the tree, against the installed header."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from programs import BUILD, SOURCE, YONDER, CommandTest, main, run

VERSION = "uint32_t yonder_plugin_version(void) { return YONDER_PLUGIN_VERSION; }\n"
REQUEST = "static void request(void* state, yonder_call* call) {}\n"


def interface(fields):
    return (
        "const yonder_plugin* yonder_plugin_interface(void) {"
        f" static const yonder_plugin plugin = {{.size = sizeof(plugin), {fields}}}; return &plugin; }}"
    )


class Loading(CommandTest):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def expect_refusal(self, cause, *files):
        plugins = [word for file in files for word in ("--plugin", file)]
        done = run(YONDER, "worker", "--listen", "127.0.0.1:0", *plugins, cwd=self.folder)
        self.expect_failure(done, 1, cause)
        self.assertNotIn("listening", done.stderr)

    def test_the_example_builds_against_the_installed_header_and_passes_the_suite(self):
        prefix, build = self.folder / "prefix", self.folder / "build"
        self.succeed("cmake", "--install", BUILD, "--prefix", prefix)
        project = shutil.copytree(SOURCE / "examples/plugin", self.folder / "plugin")
        self.succeed("cmake", "-G", "Ninja", "-S", project, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
        self.assertNotIn(f"{SOURCE}/", self.succeed("cmake", "--build", build, "--verbose"))

        environment = {**os.environ, "YONDER_TEST_PLUGIN": str(build / "table.so")}
        report = self.succeed(BUILD / "bin/offload_test", "--gtest_filter=*TheTable*", env=environment)
        self.assertRegex(report, r"PASSED +\] [1-9]")
        self.expect_refusal("two plugins are named 'table'", "build/table.so", BUILD / "lib/table.so")

    def test_a_bad_plugin_is_refused_at_start_with_its_file_and_its_fault(self):
        self.expect_refusal("absent.so.*No such file", "absent.so")
        (self.folder / "text.so").write_text("not a shared object\n" * 10)
        self.expect_refusal("text.so.*ELF", "text.so")
        refuse = "static yonder_status refuse(const yonder_host* host, void** state) { return YONDER_UNSUPPORTED; }"
        for source, cause in [
            ("", "lacks the symbol yonder_plugin_version"),
            (VERSION, "lacks the symbol yonder_plugin_interface"),
            (VERSION.replace("YONDER_PLUGIN_VERSION", "99"), "version 99, and this worker version 1"),
            (VERSION + interface('.name = "x"'), "lacks a size, a name or a request function"),
            (VERSION + REQUEST + interface(r'.name = "\033x", .request = request'), r"its name, '\x1bx'"),
            (VERSION + REQUEST + refuse + interface('.name = "x", .request = request, .open = refuse'), "not open"),
        ]:
            with self.subTest(cause=cause):
                (self.folder / "bad.c").write_text("#include <yonder/offload/plugin.h>\n" + source)
                self.succeed(
                    "cc", "-shared", "-fPIC", "-I", SOURCE / "include", "bad.c", "-o", "bad.so", cwd=self.folder
                )
                self.expect_refusal(f"cannot load the plugin bad.so: .*{re.escape(cause)}", "bad.so")


if __name__ == "__main__":
    main()
