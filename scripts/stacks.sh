# shellcheck shell=bash
# What scripts/test needs for the RDMA stacks that run under yonder run. Source it after common.sh.

# stacks_environment
# Prints the prefix that has the newer UCX and rdma-core: YONDER_STACKS if that is set, or else build-stacks/.
stacks_environment() {
  local folder=${YONDER_STACKS:-$PWD/build-stacks} list=scripts/packages/stacks.yml
  if [[ -z ${YONDER_STACKS-} ]] && ! refresh_environment "$list" "$folder" make_conda_environment; then
    echo "UCX and rdma-core could not be installed. Install micromamba, or set YONDER_STACKS to a prefix" \
      "that has the packages in $list." >&2
    return 1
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
