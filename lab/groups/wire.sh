# shellcheck shell=bash disable=SC2154
# Wireshark decodes a capture of the soft device's iWARP. It needs no guest.

# decode CAPTURE OPTION...: Wireshark would take the payload of Sends for RPC or SMB.
decode() { tshark --disable-protocol rpcordma --disable-protocol smb_direct -r "$@" 2>/dev/null; }

# count CAPTURE FILTER
count() { decode "$1" -Y "$2" | wc -l; }

has_frames() { (($(count "$1" "$2") > 0)) || { echo "$1 has no frame with $2" && false; }; }

# capture NAME [crc]
capture() {
  dumpcap -q -i lo -f tcp -B 32 -w "$1.pcapng" 2>"$1.log" &
  local dumpcap=$!
  await grep -q '^File:' "$1.log"
  peer_serves "$1" iwarp://127.0.0.1:0 2 "${@:2}" &
  peer_visits "$1" iwarp 2 65537 "${@:2}"
  wait $!
  await has_frames "$1.pcapng" 'iwarp_rdma.opcode == 7'
  kill "$dumpcap"
  wait "$dumpcap"
}

# decodes NAME [crc]
decodes() {
  capture "$@"
  decode "$1.pcapng" -V >"$1.txt"
  local text
  for text in 'Request frame header' 'Reply frame header' 'OpCode: '{Write,'Read Request','Read Response',Send,Terminate}; do
    grep -q "$text" "$1.txt" || { echo "$1.txt has no '$text'" && false; }
  done
  if grep -m5 -E 'Malformed|Bad CRC|Severity level: Error' "$1.txt"; then false; fi
  # Every byte of the streams belongs to a frame, and with CRC on, every frame has a good one.
  (($(count "$1.pcapng" 'tcp.len > 0 && !iwarp_mpa && !tcp.segment_data') == 0))
  local good expected=0
  good=$(grep -c 'Good CRC32' "$1.txt" || true)
  [[ -z ${2:-} ]] || expected=$(grep -c 'ULPDU length' "$1.txt")
  ((good == expected)) || { echo "$good frames have a good CRC, not $expected" && false; }
}

host() {
  check "tshark decodes iWARP without CRC" decodes plain
  check "tshark decodes iWARP with CRC" decodes checked crc
}
