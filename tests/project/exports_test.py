"""The shared library exports the public API and nothing else, and the reference names all of it."""

import re

from programs import BUILD, SOURCE, CommandTest, main

LIBRARY = BUILD / "lib/libyonder.so"
HEADERS = {path: re.sub(r"//.*", "", path.read_text()) for path in (SOURCE / "include").rglob("*.hpp")}
C_FUNCTIONS = set(re.findall(r"\b(yonder_\w+)\(", (SOURCE / "include/yonder/yonder.h").read_text()))
NAMESPACES = {"yonder", "rdma", "offload", "ninep", "detail"}


def exported_names(text):
    types = re.findall(r"(?:class|struct) (?:YONDER_API|\[\[[^\]]*visibility[^\]]*\]\]) (\w+)", text)
    return {*types, *re.findall(r"(?<!class )(?<!struct )YONDER_API [^(;{]*?(\w+)\(", text)}


class Exports(CommandTest):
    def test_each_symbol_is_declared_in_a_public_header(self):
        public = set().union(*map(exported_names, HEADERS.values()))
        lines = self.succeed("nm", "--dynamic", "--defined-only", "--demangle", LIBRARY).splitlines()
        self.assertGreater(len(lines), 100)
        self.assertEqual({line.split()[-1] for line in lines if "::" not in line}, C_FUNCTIONS)
        for line in (line for line in lines if "::" in line):
            name = re.match(r"\w+ \w (?:[a-z ]+ for )?(yonder::[\w:]+)", line)
            self.assertTrue(name, line)
            self.assertIn(next(part for part in name[1].split("::") if part not in NAMESPACES), public, line)

    def test_it_has_a_soname(self):
        self.assertIn("[libyonder.so.0.2]", self.succeed("readelf", "--dynamic", LIBRARY))

    def test_the_reference_names_each_public_class_and_function(self):
        reference = set(re.findall(r"\w+", " ".join(re.findall("`([^`]*)`", (SOURCE / "docs/api.md").read_text()))))
        for path, text in HEADERS.items():
            if path.parent.name != "detail":
                self.assertEqual(exported_names(text) - reference, set(), path.name)

    def test_the_page_on_c_names_each_function(self):
        self.assertEqual(C_FUNCTIONS - set(re.findall(r"\w+", (SOURCE / "docs/c.md").read_text())), set())


if __name__ == "__main__":
    main()
