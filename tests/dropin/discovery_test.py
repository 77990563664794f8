"""Programs find the device through dlopen, sysfs and /dev, and see all else as it is."""

import re
import shutil

from hosts import ADDRESSES, HostsTest, main
from programs import run

DEVICE = "/sys/class/infiniband/yonder0"


class Discovery(HostsTest):
    def script(self, text, interpreter="sh"):
        return run(*self.on("far", f"{interpreter} -c"), text)

    def test_dlopen_gives_the_device_and_keeps_the_callers_run_path(self):
        program = self.compile("by_dlopen", "-ldl", "-Wl,--enable-new-dtags,-rpath,/run/lib")
        any_library = re.search(r"libm\.so\.6 => (\S+)", self.succeed("ldd", "/run/bin/yonder"))[1]
        shutil.copy(any_library, "/run/lib/libon-the-run-path.so")
        for wire in ("shm", "iwarp"):
            done = run(*self.on("near", f"--transport {wire} env YONDER_LOG=info {program} libon-the-run-path.so"))
            self.assertEqual(done.stdout, "yonder0: success, written\n")
            self.assertIn(f"posted 8 bytes over {wire}", done.stderr)

    def test_scripts_read_the_devices_files(self):
        gid = "0000:" * 5 + "ffff:" + "{:02x}{:02x}:{:02x}{:02x}".format(*map(int, ADDRESSES["far"].split(".")))
        for text, wanted in [
            ("ls /sys/class/infiniband /dev/infiniband", r"/dev/infiniband:\nuverbs0\n\n.*:\nyonder0"),
            (f"ls -l {DEVICE}/device/net/", r"total 0\ndr-x.* wire"),
            ("cat /sys/class/infiniband/*/ports/*/state", "4: ACTIVE"),
            (f"read layer <{DEVICE}/ports/1/link_layer && echo $layer", "Ethernet"),
            (f"cat {DEVICE}/ports/1/gids/0 {DEVICE}/ports/1/gid_attrs/*/0", f"{gid}\nwire\nRoCE v2"),
            (f"grep -r Eth {DEVICE}", f"{DEVICE}/ports/1/link_layer:Ethernet"),
            ("find /sys/class/infiniband -type f -name node_guid", f"{DEVICE}/node_guid"),
            (f"realpath {DEVICE}//ports/./1/../../node_type", f"{DEVICE}/node_type"),
            ("f=/dev/infiniband/uverbs0; [ -c $f ] && [ -r $f ] && [ -w $f ] && echo usable", "usable"),
        ]:
            for shell in ("sh", "bash"):
                with self.subTest(text=text, shell=shell):
                    done = self.script(text, shell)
                    self.assertEqual(done.stderr, "")
                    self.assertRegex(done.stdout, rf"\A{wanted}\n\Z")

    def test_what_the_kernel_would_refuse_is_refused(self):
        for text, cause in [
            (f"cat {DEVICE}/ports/2/state", "No such file"),
            (f"echo 1 >{DEVICE}/node_desc", "Permission denied"),
            ("ls /sys/class/infiniband0", "No such file"),
        ]:
            done = self.script(text)
            self.assertNotEqual(done.returncode, 0, text)
            self.assertIn(cause, done.stderr)

    def test_other_paths_are_as_before(self):
        text = """mkdir -p other/sys/class/infiniband && umask 27 && echo text >other/file && ln -sf file other/link
            ls -lR other; find other; cat other/link other/missing; realpath other/link; echo other/*; ls /dev"""
        launcher = self.on("far", "")[:-2]
        without, under = run(*launcher, "sh", "-c", text), self.script(text)
        times = re.compile(r"\d\d:\d\d")
        self.assertRegex(under.stdout, r"-rw-r----- .* file\n")
        self.assertEqual(times.sub("", under.stdout), times.sub("", without.stdout))
        self.assertEqual(under.stderr, without.stderr)


if __name__ == "__main__":
    main()
