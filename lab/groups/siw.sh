# shellcheck shell=bash disable=SC2154
# On siw: rping and yonder against the soft device on the host, dead links, the locked-memory limit, and the verbs
# device's own tests.
# shellcheck source=lab/pings.sh
. "$lab/pings.sh"

largest=$((16 << 20))

# The first connection loses its packets both ways, and the others one way each.
cut_three_links() {
  local both inward outward
  YONDER_TEST_SCALE=4 "$bin/lab_peer" cut-off serve "iwarp://$host_ip:0" >cut.address &
  await grep -q ports cut.address
  await test -s cut.visitor
  read -r _ both inward outward < <(grep ports cut.address)
  nft "table ip cut {
    chain in { type filter hook input priority 0; tcp sport { $both, $inward } drop; }
    chain out { type filter hook postrouting priority 0; tcp dport { $both, $outward } drop; }
  }"
  touch dropping
  wait $!
}

visit_and_be_cut_off() {
  await grep -q : cut.address
  "$bin/lab_peer" cut-off visit "verbs://$(sed -n '1s#.*//##p' cut.address)" >cut.visitor
}

host() {
  [[ -z $filter ]] || return 0
  start_yonder_server "iwarp://$host_ip:0" yonder.log
  start_yonder_server "iwarp://$host_ip:0" yonder-crc.log --crc
  check "yonder ping on the host visits rping" yonder_visits_rping iwarp 7174
  check "yonder ping on the host visits rping, with CRC" yonder_visits_rping iwarp 7175 --crc
  check "the soft device serves siw" peer_serves soft "iwarp://$host_ip:0" 2
  check "the soft device visits siw" peer_visits siw iwarp 2 "$largest"
  check "the soft device notices dead links to siw" cut_three_links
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
    check "siw notices dead links to the soft device" visit_and_be_cut_off
    touch guest.done
    check "yonder check passes" yonder_check_passes
    check "32 connections fit under ulimit -l 8192" many_connections_fit_the_default_limit
  fi
  run_tests verbs_test 'Lab.*:LabSiw.*:LabLast.*'
}
