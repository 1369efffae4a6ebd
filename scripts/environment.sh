# Sourced by the other scripts: installs what is missing, and says so first.
set -eu
cd "$(dirname "$0")/.."

RUN_PACKAGES="ca-certificates g++ g++-arm-linux-gnueabihf make python3-venv qemu-system-arm"
TEST_PACKAGES="$RUN_PACKAGES busybox chromium g++-aarch64-linux-gnu libjemalloc-dev libmimalloc2.0 libtcmalloc-minimal4"
TEST_PACKAGES="$TEST_PACKAGES openssh-client openssh-server qemu-user sqlite3 strace time util-linux valgrind xz-utils"
TEST_PACKAGES="$TEST_PACKAGES dropbear-bin fish login ser2net tcsh zsh"

need_packages() {
  missing=
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
  done
  [ -n "$missing" ] || return 0
  echo "Installing these system packages with apt-get:$missing"
  as_root=
  [ "$(id -u)" = 0 ] || as_root=sudo
  $as_root apt-get update -qq || echo "Some package sources did not answer; trying with the rest."
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
}

# need_venv FOLDER PIP_ARGUMENT...
need_venv() {
  folder=$1
  shift
  stamp=$folder/installed-$( (echo "$@"; cat pyproject.toml) | cksum | cut -d' ' -f1)
  [ ! -e "$stamp" ] || return 0
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { echo "devprof needs Python 3.11 or later." >&2; exit 3; }
  echo "Installing Python packages into $folder: $*"
  python3 -m venv "$folder"
  "$folder/bin/pip" install -q --disable-pip-version-check "$@"
  "$folder/bin/python" -m compileall -q devprof
  touch "$stamp"
}

need_test_environment() {
  need_packages python3-venv
  need_venv .venv -e '.[test]' &
  own=$!
  # labgrid brings its own fork of pyserial, so it lives apart.
  need_venv .venv-labgrid 'labgrid==26.*' &
  labgrid=$!
  need_venv .venv-labgrid25 'labgrid==25.*' &
  older_labgrid=$!
  need_packages $TEST_PACKAGES "$@"
  wait $own
  wait $labgrid
  wait $older_labgrid
}
