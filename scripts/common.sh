# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the top of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# usage_error MESSAGE
usage_error() {
  echo "$0: $1; see --help" >&2
  exit 2
}

# Prints the comment at the top of the running script.
print_help() {
  sed -n '2,/^[^#]/s/^# \?//p' "scripts/$(basename "$0")"
}

# check_preset NAME
check_preset() {
  [[ $1 =~ ^(release|asan|tsan)$ ]] || usage_error "the preset is release, asan or tsan, not '$1'"
}

# install_packages LIST...
# Installs those of the files' Debian packages that are missing. On other systems it only names them.
install_packages() {
  local wanted missing installed sudo=()
  wanted=$(sed 's/#.*//' "$@" | xargs -n 1 | LC_ALL=C sort -u)
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This system has no apt. You need its equivalents of these Debian packages: ${wanted//$'\n'/ }" >&2
    return
  fi
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | LC_ALL=C sort -u)
  mapfile -t missing < <(LC_ALL=C comm -23 <(echo "$wanted") <(echo "$installed"))
  ((${#missing[@]} > 0)) || return 0

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    sudo=(sudo)
  fi
  echo "Installing${sudo[*]:+ through sudo}: ${missing[*]}" >&2
  local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  "${apt[@]}" update >&2 || echo "The package lists could not be updated; trying those that are here." >&2
  "${apt[@]}" install --no-install-recommends -y "${missing[@]}" >&2
}

# find_conda
# Prints the path of a program that installs conda's packages, or fails.
find_conda() {
  command -v micromamba || command -v mamba || command -v conda
}

# refresh_environment LIST FOLDER COMMAND...
# Unless FOLDER was made from LIST as that is now, makes it anew by `COMMAND... LIST FOLDER`.
refresh_environment() {
  ! cmp -s "$1" "$2/made-from" || return 0
  rm -rf "$2"
  echo "Installing the packages of $1 in $2" >&2
  "${@:3}" "$1" "$2" >&2 && cp "$1" "$2/made-from"
}

# make_conda_environment LIST FOLDER
make_conda_environment() {
  local conda
  conda=$(find_conda) && "$conda" env create --yes --quiet --prefix "$2" --file "$1"
}
