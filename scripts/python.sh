# shellcheck shell=bash
# What the scripts need for the Python package. Source it after common.sh.

# python_environment
# Prints the path of an interpreter with the tools that build and test the package: YONDER_PYTHON if that is set, or
# else one that it sets up in build-python/.
python_environment() {
  local folder=$PWD/build-python/environment list=scripts/packages/python.yml missing
  local python=${YONDER_PYTHON:-$folder/bin/python}
  if [[ -z ${YONDER_PYTHON-} ]] && ! refresh_environment "$list" "$folder" make_python_environment; then
    echo "Python's tools could not be installed. Install micromamba, or set YONDER_PYTHON to an interpreter" \
      "that has the packages in $list." >&2
    return 1
  fi
  missing=$("$python" -c 'import importlib.util, sys; print(*(name for name in sys.argv[1:]
    if importlib.util.find_spec(name) is None))' mypy nanobind numpy pip pytest pytest_timeout scikit_build_core) ||
    return
  if [[ $missing ]]; then
    echo "$python lacks these packages: $missing" >&2
    return 1
  fi
  echo "$python"
}

# make_python_environment LIST FOLDER
make_python_environment() {
  local packages
  if find_conda >/dev/null; then
    make_conda_environment "$@"
    return
  fi
  # The PyTorch that pip finds brings gigabytes of CUDA, so its tests are skipped.
  mapfile -t packages < <(sed -n '/^dependencies:/,$s/^  - //p' "$1" | grep -v '^python=\|^pytorch')
  install_packages <(echo python3-dev python3-venv) && python3 -m venv "$2" &&
    "$2/bin/python" -m pip install --quiet "${packages[@]}"
}

# test_python PYTEST_ARGUMENT...
# Builds the wheel in build-python/, installs it outside the checkout, and tests it there.
test_python() (
  local python outside checkout=$PWD status=0
  python=$(python_environment)
  outside=$(mktemp -d)
  trap 'rm -rf "$outside"' EXIT

  # pip builds in build/, where the library has been compiled already. That folder then gets its own settings back.
  cp build/CMakeCache.txt "$outside"
  rm -f build-python/*.whl
  trap : INT TERM
  "$python" -m pip wheel --quiet --no-build-isolation --no-deps --no-index --wheel-dir build-python \
    --config-settings build-dir=build . || status=$?
  rm -f build/.skbuild-info.json
  cp "$outside/CMakeCache.txt" build
  cmake --log-level=WARNING build >/dev/null
  trap - INT TERM
  ((status == 0)) || return "$status"
  echo "$python" >build-python/interpreter # For the lab.

  "$python" -m pip install --quiet --root-user-action=ignore --no-index --target "$outside/site" build-python/*.whl
  cd "$outside" || return
  PATH=$outside/site/bin:$PATH PYTHONPATH=$outside/site PYTHONDONTWRITEBYTECODE=1 \
    "$python" -m pytest "$checkout/python/tests" "$@"
)
