"""Not for sanitized builds, whose runtimes need descriptors of their own to start, to check and to exit."""

from programs import YONDER, CommandTest, main, run


class DescriptorLimit(CommandTest):
    def test_every_descriptor_limit_that_is_too_low_is_named(self):
        server, address = self.start_server("ping")
        for limit in range(4, 100):
            done = run("prlimit", f"--nofile={limit}", YONDER, "ping", address, "--count", "1")
            if done.returncode == 0:
                break
            self.expect_failure(done, 1, "Too many open files")
        self.assertTrue(4 < limit < 99)
        self.stop_server(server)


if __name__ == "__main__":
    main()
