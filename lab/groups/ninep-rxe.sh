# shellcheck shell=bash disable=SC2154
# Linux mounts an export over rxe, from the verbs device.
# shellcheck source=lab/mounts.sh
. "$lab/mounts.sh"

guest() {
  add_device rxe
  # Each client's receives take 33 MiB at the largest message size.
  ulimit -l $((512 * 1024))
  serve_as_nobody "$(mktemp -d)" "verbs://$guest_ip:0" &
  check_the_mount
}
