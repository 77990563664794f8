# shellcheck shell=bash disable=SC2154
# On rxe: yonder cat under the usual locked-memory limit, and a tap between verbs and shm.

# start NAME ARGUMENT...: a yonder server in the background, which writes NAME.out. It sets `address`.
start() {
  "${as_user[@]}" "$bin/yonder" "${@:2}" >"/run/$1.out" 2>"$1.log" </dev/null &
  await grep -q '^listening on' "$1.log"
  address=$(sed -n 's/^listening on //p' "$1.log")
}

# cat_carries NAME [OPTION...]: as a user who is not root.
cat_carries() {
  cp "$bin/yonder" /run/
  local bin=/run as_user=(prlimit --memlock=$((8192 * 1024)) setpriv --reuid=65534 --regid=65534 --clear-groups)
  start "$1" cat --listen "verbs://$guest_ip:0" "${@:2}"
  "${as_user[@]}" "$bin/yonder" cat "$address" "${@:2}" </run/data
  wait $!
  cmp /run/data "/run/$1.out"
}

a_tapped_conversation_replays() {
  start far cat --plain --listen shm://127.0.0.1:0
  start tap tap "$address" --listen "verbs://$guest_ip:0" --output /run/cat.pcap --depth 2
  head -c 1500000 /run/data >/run/part
  "$bin/yonder" cat --plain "$address" </run/part
  await grep -q 'ended after' tap.log
  kill $!
  cmp /run/part /run/far.out
  start replay replay /run/cat.pcap --listen "verbs://$guest_ip:0"
  "$bin/yonder" replay /run/cat.pcap "$address"
  wait $!
}

the_tap_names_a_one_sided_operation() {
  start ping ping --listen "verbs://$guest_ip:0"
  local server=$!
  start reads tap "$address" --listen shm://127.0.0.1:0 --output /dev/null --max-size 1K
  if "$bin/yonder" ping "$address" --count 1 2>/dev/null; then false; fi
  await grep -q 'ended after' reads.log
  kill $! "$server"
  grep -q 'ended after.*cannot relay one-sided operations' reads.log
}

guest() {
  [[ -z $filter ]] || return 0
  add_device rxe
  seq 400000 >/run/data
  check "yonder cat works under ulimit -l 8192" cat_carries managed
  check "yonder cat --plain works under ulimit -l 8192" cat_carries plain --plain
  check "a conversation tapped between verbs and shm replays on verbs" a_tapped_conversation_replays
  check "the tap names a one-sided operation" the_tap_names_a_one_sided_operation
}
