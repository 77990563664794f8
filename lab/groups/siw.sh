# shellcheck shell=bash disable=SC2154
# On siw: rping and yonder against the soft device on the host, the locked-memory limit, and the verbs device's own
# tests.
# shellcheck source=lab/pings.sh
. "$lab/pings.sh"

largest=$((16 << 20))

host() {
  [[ -z $filter ]] || return 0
  start_yonder_server "iwarp://$host_ip:0" yonder.log
  start_yonder_server "iwarp://$host_ip:0" yonder-crc.log --crc
  check "yonder ping on the host visits rping" yonder_visits_rping iwarp 7174
  check "yonder ping on the host visits rping, with CRC" yonder_visits_rping iwarp 7175 --crc
  check "the soft device serves siw" peer_serves soft "iwarp://$host_ip:0" 2
  check "the soft device visits siw" peer_visits siw iwarp 2 "$largest"
  await test -e guest.done
}

guest() {
  add_device siw
  if [[ -z $filter ]]; then
    start_rping_server 7174
    start_rping_server 7175
    check "rping visits yonder ping on the host" rping_visits_yonder "$host_ip" yonder.log
    check "rping visits yonder ping on the host, with CRC" rping_visits_yonder "$host_ip" yonder-crc.log
    check "siw visits the soft device" peer_visits soft verbs 2 "$largest"
    check "siw serves the soft device" peer_serves siw "verbs://$guest_ip:0" 2
    touch guest.done
    check "32 connections fit under ulimit -l 8192" many_connections_fit_the_default_limit
  fi
  run_tests verbs_test 'Lab.*:LabSiw.*:LabLast.*'
}
