"""The big RDMA stacks, unmodified, on each wire. `scripts/test --stacks` installs them and runs this."""

import gzip
import os
import re
from pathlib import Path

from exports_test import LIBRARY, calls_to_define, symbols
from hosts import ADDRESSES, HostsTest, listens, main
from programs import SOURCE, run, wait_until

HERE = Path(__file__).resolve().parent
NEWER = "/run/newer"  # conda-forge's UCX and rdma-core.
# Each wire, and the host of the client for it.
WIRES = {"shm": "near", "iwarp": "far"}
MANUAL = " ".join((SOURCE / "docs" / "run.md").read_text().replace("\\\n", "").split())

UCX = "UCX_TLS=rc_verbs,ud_verbs UCX_NET_DEVICES=yonder0:1"
OVER_UCX = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
OVER_OFI = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs"


class Stacks(HostsTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        os.mkdir(NEWER)
        run("mount", "--bind", os.environ["YONDER_STACKS"], NEWER, check=True)
        for name in [name for name in os.environ if re.match("UCX_|FI_|OMPI_|PYTHON|LD_", name)]:
            del os.environ[name]
        os.environ.update(HOME=os.getcwd(), TMPDIR=os.getcwd(), YONDER_LOG="verbs=info")

    def from_manual(self, words):
        self.assertTrue(words in MANUAL, f"docs/run.md lacks '{words}'")
        return words

    def expect_bytes(self, output, wire, least):
        """The device logs what each queue pair has posted, when that is destroyed."""
        counts = re.findall(r"queue pair \w+ posted (\d+) bytes over (\w+)", output)
        self.assertLessEqual({used for _, used in counts}, {wire, "udp"}, output)
        self.assertGreaterEqual(sum(int(count) for count, used in counts if used == wire), least, output)

    def converse(self, wire, server, port, client):
        """Gives what both have printed. HOST stands for the server's address."""
        host, address = WIRES[wire], ADDRESSES["near"]
        serving = self.start_on("near", f"--transport {wire} {server}".replace("HOST", address))
        try:
            wait_until(lambda: listens(serving, port))
            calling = self.start_on(host, f"--transport {wire} {client}".replace("HOST", address))
            return self.output_of(calling) + self.output_of(serving)
        finally:
            serving.kill()

    def test_rdma_cores_suite(self):
        suite = Path("suite/tests")
        suite.mkdir(parents=True)
        for file in Path("/usr/share/doc/rdma-core/tests").glob("*.py*"):
            data = file.read_bytes()
            (suite / file.name.removesuffix(".gz")).write_bytes(
                gzip.decompress(data) if file.suffix == ".gz" else data
            )
        names = [f"tests.{name}" for name in (HERE / "rdma_core_suite.txt").read_text().split()]
        command = f"/usr/bin/python3 {suite}/run_tests.py --dev yonder0 {' '.join(names)}"
        for wire in WIRES:
            with self.subTest(wire=wire):
                output = self.output_of(self.start_on("near", f"--transport {wire} {command}"))
                self.assertRegex(output, rf"\nRan {len(names)} tests in .*\n\nOK\n")
                self.expect_bytes(output, wire, 1)

    def check_ucx(self, folder, version, settings):
        self.assertIn(version, self.succeed(f"{folder}/bin/ucx_info", "-v"))
        perftest = f"env {self.from_manual(settings)} {folder}/bin/ucx_perftest"
        for wire in WIRES:
            for test, size in (
                ("tag_bw", 8),
                ("tag_bw", 300_000),
                ("ucp_put_bw", 9000),
                ("ucp_get", 9000),
                ("ucp_fadd", 8),
            ):
                with self.subTest(wire=wire, test=test, size=size):
                    output = self.converse(wire, perftest, 13337, f"{perftest} HOST -t {test} -s {size} -n 40 -w 2")
                    self.assertRegex(output, r"Final: +40 ")
                    self.assertNotIn("ERROR", output)
                    self.expect_bytes(output, wire, 40 * size)

    def test_ucx_1_13(self):
        self.check_ucx("/usr", "1.13.", UCX)

    def test_ucx_1_22(self):
        self.check_ucx(NEWER, "1.22.", f"{UCX} UCX_FENCE_MODE=weak")

    def test_ucx_connects_through_the_connection_manager(self):
        folders = (f"-I{NEWER}/include", f"-L{NEWER}/lib", f"-Wl,-rpath,{NEWER}/lib")
        program = self.compile(
            "ucp_client_server", *folders, "-lucp", "-lucs", folder=f"{NEWER}/share/ucx/examples"
        )
        for port, (wire, host) in enumerate(WIRES.items(), 13400):
            with self.subTest(wire=wire):
                line = f"--transport {wire} env {UCX} UCX_SOCKADDR_TLS_PRIORITY=rdmacm {program} -p {port} -s 9000"
                serving = self.start_on("near", line)
                wait_until(lambda: listens(serving, port))
                output = self.output_of(self.start_on(host, f"{line} -a {ADDRESSES['near']}"))
                self.assertIn("received FIN message", output)  # The server sends it after the data.
                self.expect_bytes(output, wire, 1)

    def check_mpi(self, settings, options):
        program = Path("/run/bin/mpi_program.py")
        program.write_text((HERE / program.name).read_text())
        mpirun = (
            f"mpirun --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 -np 3 {self.from_manual(options)}"
        )
        for wire in WIRES:
            with self.subTest(wire=wire):
                line = f"--transport {wire} env {settings} {mpirun} /usr/bin/python3 {program}"
                output = self.output_of(self.start_on("near", line))
                self.assertEqual(output.count("has the right bytes"), 3, output)
                self.expect_bytes(output, wire, 3 << 20)

    def test_open_mpi_over_ucx(self):
        self.check_mpi(UCX, OVER_UCX)

    def test_open_mpi_over_libfabric(self):
        self.check_mpi("", OVER_OFI)

    def test_libfabric(self):
        for endpoint, size in (("msg", 70_000), ("rdm", 70_000), ("dgram", 1000)):
            line = self.from_manual(f"fi_pingpong -p verbs -e {endpoint}") + f" -c -I 20 -S {size}"
            for wire in WIRES:
                with self.subTest(endpoint=endpoint, wire=wire):
                    output = self.converse(wire, line, 47592, f"{line} HOST")
                    self.expect_bytes(output, "udp" if endpoint == "dgram" else wire, 2 * 20 * size)

    def test_rdma_core_65s_calls(self):
        paths = [f"{NEWER}/lib/lib{name}.so.1" for name in ("ibverbs", "rdmacm")]
        self.assertRegex(os.path.realpath(paths[0]), r"\.65\.0$")
        ours = {name for name in symbols(LIBRARY) if re.search("^ibv_|@(IBVERBS|RDMACM)_", name)}
        self.assertEqual(ours, calls_to_define(paths))
        folders = (f"-I{NEWER}/include", f"-L{NEWER}/lib", f"-Wl,-rpath,{NEWER}/lib")
        program = self.compile("newer_calls", *folders, "-libverbs", "-lrdmacm", "-ldl")
        self.assertEqual(self.succeed(*self.on("near", program), *paths), "all held\n")

    def test_rdma_core_65s_tools(self):
        self.assertIn("PORT_ACTIVE", self.succeed(*self.on("near", f"{NEWER}/bin/ibv_devinfo -v")))
        for wire in WIRES:
            for server, port, client, over, least in [
                ("ibv_rc_pingpong -g 0 -c -e -n 20", 18515, "{} HOST", wire, 40 * 4096),
                ("ibv_uc_pingpong -g 0 -c -e -n 20", 18515, "{} HOST", wire, 40 * 4096),
                ("ibv_ud_pingpong -g 0 -c -e -n 20 -s 1000", 18515, "{} HOST", "udp", 40 * 1000),
                ("ibv_srq_pingpong -g 0 -c -e -n 20 -q 4 -r 32", 18515, "{} HOST", wire, 20 * 4096),
                ("rping -a HOST -V -C 10 -S 3000 -s", 7174, "rping -a HOST -V -C 10 -S 3000 -c", wire, 20 * 3000),
                ("ucmatose", 7471, "{} -s HOST", wire, 2000),
                ("rdma_server", 7471, "rdma_client -s HOST", wire, 32),
            ]:
                with self.subTest(server=server, wire=wire):
                    output = self.converse(
                        wire, f"{NEWER}/bin/{server}", port, f"{NEWER}/bin/{client.format(server)}"
                    )
                    self.expect_bytes(output, over, least)


if __name__ == "__main__":
    main()
