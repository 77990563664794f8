# shellcheck shell=bash disable=SC2154
# Linux mounts an export over rxe, from the verbs device.
# shellcheck source=lab/mounts.sh
. "$lab/mounts.sh"

# Both ends have the locked memory that Debian allows by default.
a_copy_fits_the_default_limit() {
  local as_user=(prlimit --memlock=$((8192 * 1024)) setpriv --reuid=nobody --regid=nogroup --clear-groups)
  install -d -o nobody /run/limited
  cp "$bin/yonder" /run/
  head -c 1000000 /dev/urandom >/run/sample
  "${as_user[@]}" /run/yonder serve /run/limited --listen "verbs://$guest_ip:5640" 2>limited.log &
  await grep -q 'messages have at most 64 KiB' limited.log
  "${as_user[@]}" /run/yonder fs "verbs://$guest_ip" put /run/sample
  kill $!
  cmp /run/sample /run/limited/sample
}

guest() {
  add_device rxe
  check "a copy fits under ulimit -l 8192" a_copy_fits_the_default_limit
  # Each client's receives take 33 MiB at the largest message size.
  ulimit -l $((512 * 1024))
  serve_as_nobody "$(mktemp -d)" "verbs://$guest_ip:0" &
  check_the_mount
}
