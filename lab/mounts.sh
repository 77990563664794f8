# shellcheck shell=bash
# Linux mounts `yonder serve`. The checks on the mount are in tests/ninep/on_mount.py.
# shellcheck disable=SC2154,SC2034 # lab/common.sh sets them, and lab/side reads "failed"

on_mount=$lab/../tests/ninep/on_mount.py

# serve_as_nobody SCRATCH_FOLDER ADDRESS: exports SCRATCH_FOLDER/export, and kills the server once the file
# kill-the-server appears.
serve_as_nobody() {
  local scratch=$1 server
  # That user may have no way into the build's folder.
  cp "$bin/yonder" "$bin/../lib/libslow_disk.so" "$scratch"
  mkdir -p "$scratch/export/many"
  (cd "$scratch/export/many" && seq 5000 | xargs touch)
  chown nobody "$scratch" "$scratch/export"
  setpriv --reuid=nobody --regid=nogroup --clear-groups env LD_PRELOAD="$scratch/libslow_disk.so" \
    "$scratch/yonder" serve "$scratch/export" --listen "$2" 2>server.log &
  server=$!
  disown "$server"
  # Not `await`: the checks may take longer than it allows, and each look costs an emulated process.
  until [[ -e kill-the-server || -e guest.status ]]; do sleep 0.5; done
  kill -KILL "$server"
  touch killed
  rm -r "$scratch"
}

check_the_mount() {
  await grep -q '^mount it with' server.log
  python3 -B -S -u "$on_mount" "$bin/yonder" || failed=1
}
