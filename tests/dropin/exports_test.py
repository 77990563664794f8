"""The library defines every call of the system's two that could be given one of its objects."""

import re

from programs import BUILD, CommandTest, main, run

LIBRARY = BUILD / "lib" / "libyonder-dropin.so"
# These take no object, so the system's own serve.
HARMLESS = re.compile(r"ibv_copy_\w+_kern|ibv_get_sysfs_path|ibv_read_sysfs_file|ibv_do(nt)?fork_range")


def symbols(path):
    """Each with the version that a new program gets."""
    rows = (line.split() for line in run("nm", "-D", "--defined-only", path, check=True).stdout.splitlines())
    return {name for _, kind, name in rows if kind != "A" and name.count("@") != 1}


def calls_to_define(paths):
    public = {name for path in paths for name in symbols(path) if "PRIVATE" not in name}
    return {name for name in public if not HARMLESS.fullmatch(name.partition("@")[0])} | {"ibv_query_gid_type"}


class Exports(CommandTest):
    def system_libraries(self, pattern):
        return re.findall(rf"lib(?:{pattern})\.so\.\d => (\S+)", self.succeed("ldd", BUILD / "bin" / "plain_verbs"))

    def test_it_has_the_systems_calls_with_their_versions(self):
        paths = self.system_libraries("ibverbs|rdmacm")
        self.assertEqual(len(paths), 2)
        self.assertEqual(calls_to_define(paths) - symbols(LIBRARY), set())

    def test_all_else_that_it_has_is_the_c_librarys(self):
        defined = self.succeed("nm", "-D", "--defined-only", *self.system_libraries("c"))
        of_c = set(re.findall(r"(\w+)@", defined))
        others = {name.partition("@")[0] for name in symbols(LIBRARY) if not re.search("@(IBVERBS|RDMACM)_", name)}
        self.assertEqual(others - of_c, {"ibv_query_gid_type"})

    def test_it_has_a_soname_of_its_own(self):
        self.assertRegex(self.succeed("objdump", "-p", LIBRARY), r"SONAME +libyonder-dropin\.so\.\d+\n")


if __name__ == "__main__":
    main()
