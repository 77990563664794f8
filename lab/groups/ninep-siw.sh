# shellcheck shell=bash disable=SC2154
# Linux mounts an export over siw, from the soft device on the host, run by a user who is not root.
# shellcheck source=lab/mounts.sh
. "$lab/mounts.sh"

host() { serve_as_nobody "$(mktemp -d -p /tmp)" "iwarp://$host_ip:0"; }

guest() {
  add_device siw
  check_the_mount
}
