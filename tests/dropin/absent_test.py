"""A build without rdma-core has no library to preload."""

from programs import YONDER, CommandTest, main, run


class Absent(CommandTest):
    def test_run_says_how_to_get_it(self):
        self.expect_failure(run(YONDER, "run", "true"), 1, "rebuild it with -DYONDER_VERBS=ON")


if __name__ == "__main__":
    main()
