# shellcheck shell=bash disable=SC2154
# On rxe: the stock ping-pong programs in both roles, the cluster test, and the suite of queue pairs by hand.

rounds=20

listens() { ss -Hltn "sport = $1" | grep -q .; }

# stock TYPE SIZE OPTION...: GID 1 or 2 is the IPv4 address, as the kernel happened to number them.
stock() {
  local gid
  gid=$(grep -l '^0000:0000:0000:0000:0000:ffff' /sys/class/infiniband/rxe0/ports/1/gids/[0-3])
  timeout 60 "ibv_$1_pingpong" -g "${gid##*/}" -s "$2" -n "$rounds" -r 8 -e "${@:3}" | grep "^$rounds iters"
}

# we_visit TYPE SIZE PORT
we_visit() {
  stock "$1" "$2" -p "$3" &
  await listens "$3"
  timeout 60 "$bin/lab_peer" pingpong "$1" "$3" "$2" "$rounds"
  wait $!
}

# we_serve TYPE SIZE
we_serve() {
  timeout 60 "$bin/lab_peer" pingpong "$1" 0 "$2" "$rounds" >"$1.port" &
  await test -s "$1.port"
  stock "$1" "$2" -p "$(<"$1.port")" "$guest_ip"
  wait $!
}

# cluster RECEIVERS OPTION...: that many of three nodes receive, and nothing is lost.
cluster() {
  "$bin/yonder" bench cluster --nodes 3 --duration 200ms --size 1K --rate 100K --json "${@:2}" | tee cluster.log
  [[ $(grep -c '"device":"rxe0:1".*"received":[1-9][0-9]*,"lost":0,"corrupt":0' cluster.log) == "$1" ]]
}

guest() {
  add_device rxe
  if [[ -z $filter ]]; then
    check "we visit ibv_rc_pingpong" we_visit rc 4096 18515
    check "ibv_rc_pingpong visits us" we_serve rc 4096
    check "we visit ibv_uc_pingpong" we_visit uc 4096 18516
    check "we visit ibv_ud_pingpong" we_visit ud 1024 18517
    check "ibv_ud_pingpong visits us" we_serve ud 1024
    check "a cluster of three, all to all" cluster 3
    check "a cluster of three, multicast" cluster 2 --pattern multicast
  fi
  run_tests fabric_test '*verbs*'
}
