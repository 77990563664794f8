"""The library defines every call of the system's two that could be given one of its objects."""

import re

from programs import BUILD, CommandTest, main

LIBRARY = BUILD / "lib" / "libyonder-dropin.so"
# These take no object, so the system's own serve.
HARMLESS = re.compile(
    r"\w+_str|ibv_rate_to_\w+|\w+_to_ibv_rate|ibv_copy_\w+_kern"
    r"|ibv_get_sysfs_path|ibv_read_sysfs_file|ibv_do(nt)?fork_range"
)


class Exports(CommandTest):
    def symbols(self, path):
        """Each with the version that a new program gets."""
        rows = (line.split() for line in self.succeed("nm", "-D", "--defined-only", path).splitlines())
        return {name for _, kind, name in rows if kind != "A" and name.count("@") != 1}

    def test_it_has_the_systems_calls_with_their_versions_and_nothing_else(self):
        needed = self.succeed("ldd", BUILD / "bin" / "plain_verbs")
        paths = re.findall(r"lib(?:ibverbs|rdmacm)\.so\.1 => (\S+)", needed)
        self.assertEqual(len(paths), 2)
        public = {name for path in paths for name in self.symbols(path) if "PRIVATE" not in name}
        wanted = {name for name in public if not HARMLESS.fullmatch(name.partition("@")[0])}
        self.assertEqual(self.symbols(LIBRARY), wanted | {"ibv_query_gid_type"})

    def test_it_has_a_soname_of_its_own(self):
        self.assertRegex(self.succeed("objdump", "-p", LIBRARY), r"SONAME +libyonder-dropin\.so\.\d+\n")


if __name__ == "__main__":
    main()
