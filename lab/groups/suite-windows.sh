# shellcheck shell=bash disable=SC2154
# The suite's tests of grants and large messages, on rxe's type 2 memory windows.
guest() {
  add_device rxe
  export YONDER_TEST_GRANTS=window
  run_tests suite_test '*Grant*:*Window*:*Large*'
}
