#!/usr/bin/env bash
# Installs the programs and the data that the tests need, if they are missing.
# Usage: install_tools.sh VENV_BIN TOOLS_FOLDER [acceptance]
set -euo pipefail
bin=$1 tools=$2
PATH=$PATH:$tools/bin

has() { command -v "$1" >/dev/null; }

from_debian() {
  local as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo --non-interactive)
  has apt-get && "${as_root[@]}" apt-get update -qq &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
}

from_conda_forge() {
  local action=create
  [ -d "$tools/conda-meta" ] && action=install
  has micromamba && micromamba "$action" --quiet --yes --prefix "$tools" --channel conda-forge "$1"
}

install() {
  echo "Installing $1"
  from_conda_forge "$1" || from_debian "$1" ||
    { echo "Cannot install $1. Install it, or micromamba, and try again." >&2; exit 1; }
}

has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || install postgresql
has docker-compose || docker compose version &>/dev/null || install docker-compose
has curl || install curl
has jq || install jq
has cc || from_debian build-essential
has qemu-aarch64 || from_debian qemu-user
has aarch64-linux-gnu-gcc || { from_debian gcc-aarch64-linux-gnu && from_debian libc6-dev-arm64-cross; }
[ -d /usr/share/datasets/fashion-mnist ] || from_debian dataset-fashion-mnist ||
  echo "Cannot install Debian's dataset-fashion-mnist, which one test file needs." >&2
has chromium || from_debian chromium || "$bin/playwright" install chromium

if [ "${3:-}" = acceptance ]; then
  has nginx || [ -x /usr/sbin/nginx ] || install nginx
  has openssl || install openssl
fi

# Bochs, and a kernel for it to boot, which is only unpacked and not installed.
needs_bochs() { [ -n "${FORCE_BOCHS:-}" ] || ! grep -qw avx512_vnni /proc/cpuinfo; }
if [ "${3:-}" = acceptance ] && [ "$(uname -m)" = x86_64 ] && needs_bochs; then
  kernel=$tools/share/bochs/vmlinuz
  [ -s "$kernel" ] && has bochs ||
    from_debian bochs bochs-term bochsbios vgabios isolinux syslinux-common genisoimage cpio
  [ -s "$kernel" ] || (
    mkdir -p "${kernel%/*}" && cd "${kernel%/*}"
    apt-get download -qq "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ { print $2 }')"
    dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >unpacked
    mv unpacked "$kernel" && rm linux-image-*.deb
  )
fi
