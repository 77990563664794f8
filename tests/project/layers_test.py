"""Includes point down."""

import re
import unittest

from programs import SOURCE, main

# What each folder of src/ may include, besides itself and the public headers of its tier.
BELOW = {
    "base": set(),
    "device": {"base"},
    "soft": {"base", "device"},
    "verbs": {"base", "device"},
    "rdma": {"base", "device", "soft", "verbs"},
    "connection": {"base", "device", "rdma"},
    "manager": {"base"},
    "tasks": {"base"},
    "offload": {"base", "tasks"},
    "ninep": {"base"},
    "meeting": {"base", "tasks"},
    "group": {"base", "tasks", "meeting"},
    "c": {"base"},
    "dropin": {"base", "rdma"},
    "cli": {"base", "meeting"},
}
QUEUE_TIER = {"base", "device", "soft", "verbs", "rdma"}
CONNECTION_HEADERS = {
    f"yonder/{name}.hpp"
    for name in (
        "batch buffer channel connection context domain event grant group listener message operation task when_all "
        "when_any yonder"
    ).split()
}


def includes(folder):
    files = sorted((SOURCE / folder).rglob("*.[ch]pp"))
    assert files, folder
    for path in files:
        for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)[">]', path.read_text(), re.MULTILINE):
            yield str(path.relative_to(SOURCE)), name


def layer_of(name):
    """None for a C header, such as rdma-core's rdma/rdma_cma.h."""
    return name.split("/")[0] if name.endswith(".hpp") else None


class Layers(unittest.TestCase):
    def forbid(self, folder, is_wrong):
        self.assertEqual([(path, name) for path, name in includes(folder) if ".." in name or is_wrong(name)], [])

    def test_every_folder_of_the_source_has_its_place(self):
        self.assertEqual({path.name for path in (SOURCE / "src").iterdir() if path.is_dir()}, set(BELOW))

    def test_a_layer_includes_only_those_below_it(self):
        for layer, below in BELOW.items():
            self.forbid(f"src/{layer}", lambda name: layer_of(name) in BELOW.keys() - below - {layer})

    def test_the_queue_tier_knows_nothing_of_connections(self):
        for folder in ["include/yonder/rdma", *(f"src/{layer}" for layer in QUEUE_TIER)]:
            self.forbid(folder, CONNECTION_HEADERS.__contains__)

    def test_public_headers_examples_and_benchmarks_see_nothing_private(self):
        for folder in ("include", "examples"):
            self.forbid(folder, lambda name: layer_of(name) in BELOW)
        self.forbid("bench", lambda name: layer_of(name) in BELOW.keys() - {"base", "cli"})
        self.forbid("python", lambda name: layer_of(name) in BELOW.keys() - {"base"})
        for folder in ("examples", "bench", "python", "src/c", "src/cli"):
            self.forbid(folder, lambda name: name.startswith("yonder/detail/"))

    def test_only_the_verbs_device_and_the_drop_in_include_rdma_core(self):
        for folder in ["include", *(f"src/{layer}" for layer in BELOW if layer not in ("verbs", "dropin"))]:
            self.forbid(folder, lambda name: re.fullmatch(r"(infiniband|rdma)/\w+\.h", name))


if __name__ == "__main__":
    main()
