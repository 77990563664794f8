"""The installed package serves a program outside the checkout, for a user who is not root."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from examples_test import OUTPUT
from programs import BUILD, SOURCE, CommandTest, main

NOBODY = 65534
UNPRIVILEGED = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


class Package(CommandTest):
    def setUp(self):
        os.umask(0o022)
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.folder.chmod(0o755)
        # It is moved after installing, as a package manager would.
        self.succeed("cmake", "--install", BUILD, "--prefix", self.folder / "staging")
        self.prefix = (self.folder / "staging").rename(self.folder / "prefix")

    def build_and_run(self, *settings):
        project = shutil.copytree(SOURCE / "tests/project/consumer", self.folder / "consumer")
        shutil.copy(SOURCE / "examples/hello.cpp", project)
        build = self.folder / "build"
        self.succeed(
            "cmake", "-G", "Ninja", "-S", project, "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix}", *settings
        )
        commands = self.succeed("cmake", "--build", build, "--verbose")
        self.assertNotIn(f"{SOURCE}/", commands)
        self.assertEqual(self.succeed(build / "hello", cwd=self.folder, **UNPRIVILEGED), OUTPUT["hello"])
        return self.succeed("ldd", build / "hello")

    def test_the_shared_library_needs_no_private_dependency_to_build_with(self):
        libraries = self.build_and_run(
            "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON"
        )
        self.assertRegex(libraries, f"libyonder.so.0.2 => {self.prefix}/")

    def test_the_static_library_brings_its_dependencies(self):
        self.assertNotIn("libyonder", self.build_and_run("-DSTATIC=ON"))

    def test_a_c_program_builds_as_its_page_says(self):
        recipe = re.search(r"^cc .*", (SOURCE / "docs/c.md").read_text(), re.MULTILINE)[0]
        shutil.copy(SOURCE / "examples/from_c.c", self.folder)
        found = next(self.prefix.rglob("yonder.pc")).parent
        environment = {**os.environ, "PKG_CONFIG_PATH": str(found), "LD_LIBRARY_PATH": str(found.parent)}
        output = self.succeed("sh", "-c", f"{recipe} && ./a.out", cwd=self.folder, env=environment)
        self.assertEqual(output, OUTPUT["from_c"])

    def test_the_installed_command_measures_both_transports(self):
        table = self.succeed(
            self.prefix / "bin/yonder",
            "bench",
            "--size",
            "8",
            "--duration",
            "1ms",
            "--verify",
            cwd=self.folder,
            **UNPRIVILEGED,
        )
        self.assertEqual({line.split()[1] for line in table.splitlines()[1:]}, {"shm", "iwarp"})

    def test_a_project_that_fetches_it_would_build_only_the_library_that_it_links(self):
        project = shutil.copytree(SOURCE / "tests/project/consumer", self.folder / "consumer")
        shutil.copy(SOURCE / "examples/hello.cpp", project)
        build = self.folder / "build"
        for static, linked, other in (
            ("OFF", "libyonder.so", "libyonder.a"),
            ("ON", "libyonder.a", "libyonder.so"),
        ):
            self.succeed(
                "cmake", "-G", "Ninja", "-S", project, "-B", build, f"-DFETCH_FROM={SOURCE}", f"-DSTATIC={static}"
            )
            commands = self.succeed("ninja", "-C", build, "-t", "commands", "all")
            self.assertIn(linked, commands)
            for unwanted in (other, "/src/cli/", "/src/dropin/", "-Werror"):
                self.assertNotIn(unwanted, commands)


if __name__ == "__main__":
    main()
