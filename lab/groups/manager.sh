# shellcheck shell=bash disable=SC2154
# The connection manager and statistics, on rxe.
guest() {
  add_device rxe
  run_tests manager_test '*verbs*'
}
