# shellcheck shell=bash disable=SC2154
# On rxe: stock rping, yonder info, the locked-memory limit, and the verbs device's own tests.
# shellcheck source=lab/pings.sh
. "$lab/pings.sh"

info_shows_the_device_and_the_way_to_a_server() {
  "$bin/yonder" info | tee info.log | grep "GID [0-9]*: RoCE v2, $guest_ip on eth0" >/dev/null
  "$bin/yonder" info --json | grep '"name":"verbs","works":true' >/dev/null
  "$bin/yonder" info "$(sed -n 's/^listening on //p' yonder.log)" >way.log
  grep -q 'would use verbs' way.log
  grep -q "through rxe0 port 1, GID [0-9]* (RoCE v2, $guest_ip): the route" way.log
}

guest() {
  add_device rxe
  if [[ -z $filter ]]; then
    start_yonder_server "verbs://$guest_ip:0" yonder.log
    local server=$!
    check "rping visits yonder ping" rping_visits_yonder "$guest_ip" yonder.log
    start_rping_server 7174
    check "yonder ping visits rping" yonder_visits_rping verbs 7174
    check "yonder info shows the device and the way to a server" info_shows_the_device_and_the_way_to_a_server
    # A later test removes the device, which waits for all its users.
    kill "$server"
    check "yonder check passes" yonder_check_passes
    check "32 connections fit under ulimit -l 8192" many_connections_fit_the_default_limit
  fi
  run_tests verbs_test 'Lab.*:LabRxe.*:LabLast.*'
}
