# shellcheck shell=bash disable=SC2154
# Collectives, on rxe. Emulation is slow, so the longest tests and those of failures run only with --filter '*verbs*'.
guest() {
  add_device rxe
  run_tests group_test '*ManyPieces/verbs:*SameBits*/verbs:*InFlight*/verbs:*Split*/verbs:*ByRankAndTag*/verbs'
}
