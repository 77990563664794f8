# shellcheck shell=bash disable=SC2154
# The worker's suite, with targets and initiators that reach it through rxe.
guest() {
  add_device rxe
  export YONDER_TEST_GRANTS=registration
  run_tests offload_test '*verbs*'
}
