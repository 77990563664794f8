# shellcheck shell=bash
# What scripts/test needs for the RDMA stacks that run under yonder run. Source it after common.sh.

# stacks_environment
# Prints the prefix that has the newer UCX and rdma-core: YONDER_STACKS if that is set, or else build-stacks/.
stacks_environment() {
  local folder=${YONDER_STACKS:-$PWD/build-stacks} list=scripts/packages/stacks.yml conda
  if [[ -z ${YONDER_STACKS-} ]] && ! cmp -s "$list" "$folder/made-from"; then
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
      echo "Install micromamba, or set YONDER_STACKS to a prefix that has the packages in $list." >&2
      return 1
    fi
    rm -rf "$folder"
    echo "Installing UCX and rdma-core in $folder" >&2
    "$conda" env create --yes --quiet --prefix "$folder" --file "$list" >&2 || return
    cp "$list" "$folder/made-from"
  fi
  realpath "$folder"
}

# test_stacks UNITTEST_ARGUMENT...
test_stacks() {
  local prefix
  install_packages scripts/packages/{test,stacks}.txt
  prefix=$(stacks_environment)
  YONDER_STACKS=$prefix YONDER_BUILD=$PWD/build PYTHONPATH=$PWD/tests/cli \
    python3 -B "$PWD/tests/dropin/stacks_test.py" "$@"
}
