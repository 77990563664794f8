# shellcheck shell=bash disable=SC2154
# The one suite and the fault tests, on siw.
guest() {
  add_device siw
  export YONDER_TEST_GRANTS=registration
  run_tests suite_test '*verbs*'
  run_tests faults_test '*verbs*'
}
