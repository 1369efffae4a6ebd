# Sourced by the other scripts: installs what is missing, and says so first.
set -eu
cd "$(dirname "$0")/.."

# A|B is one package under the names that it has in different releases.
RUN_PACKAGES="ca-certificates debian-archive-keyring g++ g++-arm-linux-gnueabihf make mmdebstrap python3-venv"
RUN_PACKAGES="$RUN_PACKAGES qemu-system-arm"
TEST_PACKAGES="$RUN_PACKAGES busybox g++-aarch64-linux-gnu libjemalloc-dev libmimalloc3|libmimalloc2.0"
TEST_PACKAGES="$TEST_PACKAGES libtcmalloc-minimal4t64|libtcmalloc-minimal4"
TEST_PACKAGES="$TEST_PACKAGES openssh-client openssh-server qemu-user sqlite3 strace time util-linux valgrind xz-utils"
TEST_PACKAGES="$TEST_PACKAGES adb dropbear-bin fish login openssl ser2net tcsh zsh"
TEST_PACKAGES="$TEST_PACKAGES gcc-arm-linux-gnueabi libc6-dev-armel-cross musl-tools"
TEST_PACKAGES="$TEST_PACKAGES dwz llvm"
MATRIX_PACKAGES="clang qemu-system-x86 uclibc-source"

names_of() {
  echo "$1" | tr '|' ' '
}

is_installed() {
  dpkg-query -W -f '${Status}\n' $(names_of "$1") 2>/dev/null | grep -q 'ok installed'
}

# If apt knows the package by none of its names, the last is left for apt to complain of.
name_in_apt() {
  for name in $(names_of "$1"); do
    ! LC_ALL=C apt-cache policy "$name" | grep -q 'Candidate: [0-9]' || break
  done
  echo "$name"
}

need_packages() {
  missing=
  for package in "$@"; do
    is_installed "$package" || missing="$missing $package"
  done
  [ -n "$missing" ] || return 0
  as_root=
  if [ "$(id -u)" != 0 ]; then
    as_root=sudo
    command -v sudo >/dev/null || { echo "There is no sudo. Install these packages as root:$missing" >&2; exit 3; }
  fi
  echo "Installing these system packages with apt-get:$missing" | sed 's/|/ or /g'
  $as_root apt-get update -qq || echo "Some package sources did not answer; trying with the rest."
  names=
  for package in $missing; do
    case $package in *'|'*) package=$(name_in_apt "$package") ;; esac
    names="$names $package"
  done
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $names >/dev/null
}

# need_venv FOLDER PIP_ARGUMENT...
need_venv() {
  folder=$1
  shift
  stamp=$folder/installed-$( (echo "$@"; cat pyproject.toml constraints.txt) | cksum | cut -d' ' -f1)
  [ ! -e "$stamp" ] || return 0
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { echo "devprof needs Python 3.11 or later." >&2; exit 3; }
  echo "Installing Python packages into $folder: $*"
  python3 -m venv "$folder"
  "$folder/bin/pip" install -q --disable-pip-version-check "$@"
  "$folder/bin/python" -m compileall -q devprof
  touch "$stamp"
}

is_ubuntu() {
  grep -Eqs '^ID(_LIKE)?=.*ubuntu' /etc/os-release
}

# Ubuntu's Chromium is a snap, which cannot read the tests' files and does not run in a container.
need_playwrights_browser() {
  stamp=.venv/browser-$(.venv/bin/playwright --version | cksum | cut -d' ' -f1)
  [ ! -e "$stamp" ] || return 0
  echo "Installing Playwright's Chromium into .venv, and its libraries with apt-get"
  PLAYWRIGHT_BROWSERS_PATH=0 .venv/bin/playwright install --with-deps --only-shell chromium
  touch "$stamp"
}

need_test_environment() {
  is_ubuntu || set -- chromium "$@"
  need_packages python3-venv
  need_venv .venv -c constraints.txt -e '.[test]' &
  own=$!
  # labgrid brings its own fork of pyserial, so it lives apart.
  need_venv .venv-labgrid 'labgrid==26.0.1' &
  labgrid=$!
  need_venv .venv-labgrid25 'labgrid==25.0.1' &
  older_labgrid=$!
  need_packages $TEST_PACKAGES "$@"
  wait $own
  wait $labgrid
  wait $older_labgrid
  ! is_ubuntu || need_playwrights_browser
  # The tests expect a board that can run what the host's compilers make. Debian 12 has glibc 2.36.
  if dpkg --compare-versions "$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)" gt 2.36; then
    export DEVPROF_DEBIAN_RELEASE="${DEVPROF_DEBIAN_RELEASE:-trixie}"
  fi
}
