"""The suite and `yonder check` on models of real NICs. The models are in profiles/, and each class names one."""

import json
import shutil
import unittest

from programs import BUILD, YONDER, CommandTest, main, run

HOST = "192.0.2.2"
# Verbs takes no loopback address, so each command gets a network of its own with another one.
SET_UP = f'ip link set lo up && ip address add {HOST}/32 dev lo && exec "$@"'
ISOLATED = ("unshare", "--map-root-user", "--net", "sh", "-c", SET_UP, "sh")
LIBRARIES = f"{BUILD}/lib/libyonder-profiles.so {BUILD}/lib/libyonder-dropin.so"

IWARP = ("irdma_iwarp", "cxgb4")
BEYOND_THE_MODEL = (
    "NetworkConnecting.NeedsAPrivilegeForAReservedPort/*",  # The namespace has only one user.
    "Queues.StopWhenASendFindsNoReceiveInTime/*",  # The working device waits for a receive without limit.
    "SteadyState.*/verbs_adopted_adopted",  # Its registrations allocate.
)
# The model of a window allocates. On an iWARP NIC, so does the registration of each Read's destination.
ALLOCATES = ("SteadyState.AllocatesNothingAtEitherEnd/*", "Lab.TheSteadyStateAllocatesNothing")
NEEDS_SHARED_RECEIVES = ("SharedListeners.CostNoReceiveMemoryForAFurtherConnection/*",)
# Those of the lab's tests that need no kernel.
OWN_TESTS = "Profiled.*:Lab.A*Read*:Lab.*Write*:Lab.*Chain*:Lab.*Step*:Lab.*Prefixed*:Lab.*Steady*:*ManyInFlight"


def run_on(profile, *command, **variables):
    # Only over TCP does the working device complete a Write before it is placed, as an iWARP NIC does.
    wire = "iwarp" if profile in IWARP else "shm"
    variables.update(LD_PRELOAD=LIBRARIES, YONDER_PROFILE=profile, YONDER_RUN_TRANSPORT=wire)
    return run(*ISOLATED, "env", *(f"{name}={value}" for name, value in variables.items()), *command, timeout=600)


def check_on(profile):
    done = run_on(profile, YONDER, "check", "--transport", "verbs", "--timeout", "2min", "--json")
    return done, [json.loads(line) for line in done.stdout.splitlines()]


def named(lines, result):
    return {line["check"] for line in lines if line["result"] == result}


class Isolated(CommandTest):
    def setUp(self):
        if not shutil.which("ip") or run(*ISOLATED, "true").returncode != 0:
            raise unittest.SkipTest("it needs ip, and the right to make namespaces")


class OnProfile:
    skipped = set()
    left_out = ()

    def passes(self, program, chosen, **variables):
        device = "iwarp-profile" if type(self).__name__ in IWARP else "roce-profile"
        variables.update(YONDER_TEST_TRANSPORTS="verbs", YONDER_TEST_HOST=HOST, YONDER_TEST_DEVICE=device)
        variables.update(YONDER_TEST_SCALE=10)
        chosen = f"{chosen}-{':'.join([*BEYOND_THE_MODEL, *self.left_out])}"
        command = (BUILD / "bin" / program, "--gtest_brief=1", f"--gtest_filter={chosen}")
        done = run_on(type(self).__name__, *command, **variables)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertRegex(done.stdout, r"PASSED  \] [1-9]")

    def test_the_suite(self):
        self.passes("suite_test", "*verbs*")

    def test_the_verbs_devices_own_tests(self):
        self.passes("verbs_test", OWN_TESTS)

    def test_yonder_check(self):
        done, lines = check_on(type(self).__name__)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertEqual(named(lines, "skipped"), self.skipped)
        self.assertEqual({(line["device"], line["firmware"]) for line in lines}, {(type(self).__name__, "model")})


NO_WINDOWS = {"privacy of a grant"}
NO_ATOMICS = {"fetch-add", "compare-swap"}


class mlx5(OnProfile, Isolated):
    left_out = ALLOCATES

    def test_windows(self):
        self.passes("verbs_test", "Lab.*Window*:Lab.*Bound")

    def test_grants_that_are_registrations(self):
        self.passes("suite_test", "Grants.*:ReusedMemory.*", YONDER_TEST_GRANTS="registration")


class irdma_roce(OnProfile, Isolated):
    left_out = NEEDS_SHARED_RECEIVES
    skipped = NO_WINDOWS | NO_ATOMICS


class irdma_iwarp(OnProfile, Isolated):
    left_out = ALLOCATES + NEEDS_SHARED_RECEIVES
    skipped = NO_WINDOWS | NO_ATOMICS


class bnxt_re(OnProfile, Isolated):
    skipped = NO_WINDOWS

    def test_yonder_check_with_no_inline_data(self):
        done, lines = check_on("no_inlining")
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertEqual(named(lines, "skipped"), self.skipped)


class cxgb4(OnProfile, Isolated):
    left_out = ALLOCATES
    skipped = NO_WINDOWS | NO_ATOMICS


class faulty(Isolated):
    def failures_on(self, profile):
        done, lines = check_on(profile)
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertTrue(all(line["reason"] for line in lines if line["result"] != "ok"))
        return named(lines, "failed")

    def test_yonder_check_catches_long_writes_that_lose_a_byte(self):
        writes = {f"write {size}" for size in ("8 KiB", "8193 B", "64 KiB", "1048577 B", "with a notice")}
        self.assertEqual(self.failures_on("short_writes"), writes | {"batch with a fence"})

    def test_yonder_check_catches_keys_that_outlive_their_revoke(self):
        revokes = {f"revoke a {what}" for what in ("grant", "read-only grant", "share")}
        repeats = {f"{verb} the same memory again" for verb in ("grant", "share")}
        self.assertEqual(self.failures_on("lasting_keys"), revokes | repeats)


if __name__ == "__main__":
    main()
