"""Every example runs, and prints what it should."""

from programs import BUILD, SOURCE, CommandTest, main, run

OUTPUT = {path.stem: path.read_text() for path in (SOURCE / "examples/output").glob("*.txt")}
MPIRUN = "mpirun", "--allow-run-as-root", "--oversubscribe", "-np", 3


class Examples(CommandTest):
    def test_none_is_left_out(self):
        self.assertEqual({path.stem for path in (SOURCE / "examples").glob("*.c*")}, set(OUTPUT))

    def test_each_prints_its_result_and_nothing_else(self):
        for name, output in OUTPUT.items():
            with self.subTest(example=name):
                done = run(*(MPIRUN if name == "group" else ()), BUILD / "examples" / name)
                self.assertEqual((done.returncode, done.stdout, done.stderr), (0, output, ""))

    def test_the_cache_survives_its_servers_restart_on_iwarp_too(self):
        self.assertEqual(self.succeed(BUILD / "examples/cache", "iwarp://127.0.0.1:0"), OUTPUT["cache"])


if __name__ == "__main__":
    main()
