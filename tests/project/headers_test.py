"""Each public header compiles alone."""

import os

from programs import SOURCE, CommandTest, main, run


class Headers(CommandTest):
    def test_each_compiles_alone_without_a_warning(self):
        headers = sorted((SOURCE / "include").rglob("*.hpp"))
        self.assertIn(SOURCE / "include/yonder/yonder.hpp", headers)
        for header in headers:
            with self.subTest(header=header.name):
                done = run(
                    os.environ.get("CXX", "c++"),
                    "-std=c++20",
                    "-Wall",
                    "-Wextra",
                    "-Wpedantic",
                    "-fsyntax-only",
                    "-I",
                    SOURCE / "include",
                    "-include",
                    header,
                    "-x",
                    "c++",
                    os.devnull,
                )
                self.assertEqual((done.returncode, done.stderr), (0, ""))


if __name__ == "__main__":
    main()
