# shellcheck shell=bash disable=SC2154
# The plain verbs program prints on rxe what it prints under yonder run, and rping under yonder run talks to siw.
# shellcheck source=lab/pings.sh
. "$lab/pings.sh"

prints_what_is_expected() {
  timeout 100 "$bin/plain_verbs" "$1" >"$1.txt" || true
  diff --text "$lab/../tests/dropin/plain/$1.txt" "$1.txt"
}

# rping_visits LOG ADDRESS PORT [LAUNCHER...]
rping_visits() {
  timeout 60 "${@:4}" rping -c -v -V -a "$2" -p "$3" -C "$rounds" -S "$size" >"$1" 2>&1
  expect_rounds 'ping data: rdma-ping-' "$1"
}

visit_siw() {
  await test -e rping-7174.ready
  rping_visits visitor.log "$guest_ip" 7174 "$bin/yonder" run
}

serve_siw() {
  YONDER_LOG=warn timeout 200 "$bin/yonder" run rping -s -v -V -a "$host_ip" -p 7175 -S "$size" >server.log 2>&1 &
  await grep -q ':1C07 00000000:0000 0A' /proc/net/tcp
  touch server.ready
  wait $!
  expect_rounds 'server ping data: rdma-ping-' server.log
}

host() {
  [[ -z $filter ]] || return 0
  check "rping under yonder run visits siw" visit_siw
  check "rping under yonder run serves siw" serve_siw
  touch host.done
}

guest() {
  [[ -z $filter ]] || return 0
  add_device rxe
  for part in transfers failures events manager; do
    check "plain_verbs $part prints the same on rxe" prints_what_is_expected "$part"
  done
  rdma link delete rxe0
  add_device siw
  start_rping_server 7174
  await test -e server.ready
  check "rping on siw visits yonder run" rping_visits siw.log "$host_ip" 7175
  await test -e host.done
}
