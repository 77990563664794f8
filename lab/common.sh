# shellcheck shell=bash disable=SC2034
# What the groups share. The current folder is the group's own, and both sides see it.

lab='' bin='' group='' filter='' repeat='' seconds=''
# shellcheck source=/dev/null
. ./settings

host_ip=192.0.2.1
guest_ip=192.0.2.2
guest_ipv6=2001:db8::2
# Emulation pays by the packet.
mtu=4200
failed=0
as_user=()

# check NAME COMMAND...: a failure is noted, and the group goes on.
check() {
  local name=$1 status
  shift
  set +e
  (set -e && "$@")
  status=$?
  set -e
  if ((status == 0)); then echo "[       OK ] $name"; else echo "[  FAILED  ] $name" && failed=1; fi
}

# await COMMAND...: repeats it until it succeeds.
await() {
  local deadline=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)); then echo "gave up waiting for: $*" && return 1; fi
    sleep 0.1
  done
}

# add_device rxe|siw
add_device() {
  rdma link add "${1}0" type "$1" netdev eth0
  chmod a+rw /dev/infiniband/*
  export YONDER_TEST_DEVICE=$1 YONDER_TEST_TRANSPORTS=verbs YONDER_TEST_HOST=$guest_ip YONDER_TEST_SCALE=20
}

# run_tests PROGRAM FILTER: the command line's filter, if any, replaces this one.
run_tests() {
  # Tests fork, so what is loaded and bound beforehand is paid for only once. They yield to the kernel's
  # threads, which stand in for a NIC: that would not sit on an acknowledgement while the programs run.
  LD_BIND_NOW=1 LD_PRELOAD=$(echo /usr/lib/*/libibverbs/lib"$YONDER_TEST_DEVICE"-rdmav*.so) \
    chrt --idle 0 "$bin/$1" --gtest_filter="${filter:-$2}" --gtest_repeat="$repeat" || failed=1
}

# peer_serves NAME ADDRESS CONNECTIONS [crc]
peer_serves() {
  "${as_user[@]}" "$bin/lab_peer" serve "${@:2}" >"$1.address"
}

# peer_visits NAME TRANSPORT CONNECTIONS LARGEST [crc]: visits the server of that name, on either side.
peer_visits() {
  await grep -q : "$1.address"
  "${as_user[@]}" "$bin/lab_peer" visit "$2://$(sed 's#.*//##' "$1.address")" "${@:3}"
}

# As a user who is not root, with the locked memory that Debian allows by default.
yonder_check_passes() {
  cp "$bin/yonder" /run/
  prlimit --memlock=$((8192 * 1024)) setpriv --reuid=65534 --regid=65534 --clear-groups \
    /run/yonder check --transport verbs --timeout 100 | tee check.log | sed '/^ok/d'
  grep -q "^ok  *close  *verbs on ${YONDER_TEST_DEVICE}0, driver $YONDER_TEST_DEVICE" check.log
}

# Each end is a user who is not root, with the locked memory that Debian allows by default.
many_connections_fit_the_default_limit() {
  # That user may have no way into the build's folder.
  cp "$bin/lab_peer" /run/
  local bin=/run as_user=(prlimit --memlock=$((8192 * 1024)) setpriv --reuid=65534 --regid=65534 --clear-groups)
  peer_serves many "verbs://$guest_ip:0" 32 &
  peer_visits many verbs 32 8193
  wait $!
}
