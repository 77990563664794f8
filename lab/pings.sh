# shellcheck shell=bash
# Stock rping and `yonder ping`, in either role. rping exits with 0 even if its peer drops out, so its output is
# what counts.
# shellcheck disable=SC2154 # lab/common.sh sets them

rounds=5
size=3000

expect_rounds() {
  [[ $(grep -c "^$1" "$2") == "$rounds" ]] || { echo "$2 should have $rounds lines of '$1':" && cat "$2" && false; }
}

# start_yonder_server ADDRESS LOG [OPTION...]: it ends with the group.
start_yonder_server() {
  "$bin/yonder" ping --listen "$1" --verbose "${@:3}" >"$2" 2>&1 &
}

# rping_visits_yonder HOST SERVER_LOG
rping_visits_yonder() {
  await grep -q '^listening on' "$2"
  timeout 60 rping -c -v -V -a "$1" -p "$(sed -n 's/^listening on .*://p' "$2")" -C "$rounds" -S "$size" >rping.log 2>&1
  expect_rounds 'ping data: rdma-ping-' rping.log
  await grep -q "after $rounds rounds: done" "$2"
  expect_rounds 'server ping data: rdma-ping-' "$2"
}

rping_listens() { rdma resource show cm_id | grep -q "LISTEN.*:$1"; }

# start_rping_server PORT: it serves one client. The file rping-PORT.ready says that it listens.
start_rping_server() {
  stdbuf -oL rping -s -v -V -a "$guest_ip" -p "$1" -S "$size" >"rping-$1.log" 2>&1 &
  await rping_listens "$1"
  touch "rping-$1.ready"
}

# yonder_visits_rping TRANSPORT PORT [OPTION...]
yonder_visits_rping() {
  await test -e "rping-$2.ready"
  "$bin/yonder" ping "$1://$guest_ip:$2" --count "$rounds" --size "$size" "${@:3}" >"yonder-$2.log"
  expect_rounds "$size bytes from" "yonder-$2.log"
  await expect_rounds 'server ping data: yonder-ping-' "rping-$2.log"
}
