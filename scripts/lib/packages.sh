# shellcheck shell=bash
# Finding and installing what the scripts need. Packages go by their Debian names.

PATH=$PATH:/usr/sbin:/sbin

# shellcheck disable=SC2034
readonly BUILD_PACKAGES=(g++ make autoconf automake libtool pkg-config libfabric-dev libibverbs-dev
    libsodium-dev libboost-dev libcli11-dev libjansson-dev libfmt-dev libxxhash-dev)
# shellcheck disable=SC2034
readonly TEST_PACKAGES=("${BUILD_PACKAGES[@]}" libgtest-dev libcmocka-dev jq iproute2)
# shellcheck disable=SC2034
readonly CLANG_PACKAGES=(clang-16 libclang-rt-16-dev)

# Looks for the thing itself, not for the package, so that it works on any distribution.
have_package() {
    local cxx
    read -ra cxx <<<"${CXX:-g++}"
    case $1 in
        g++) command -v "${cxx[0]}" ;;
        libtool) command -v libtoolize ;;
        libfabric-dev) pkg-config --exists libfabric ;;
        libibverbs-dev) pkg-config --exists libibverbs ;;
        libsodium-dev) pkg-config --exists libsodium ;;
        libcli11-dev) pkg-config --exists CLI11 ;;
        libjansson-dev) pkg-config --exists jansson ;;
        libxxhash-dev) pkg-config --exists libxxhash ;;
        libfmt-dev) pkg-config --exists fmt ;;
        libgtest-dev) pkg-config --exists gtest ;;
        libcmocka-dev) pkg-config --exists cmocka ;;
        libucx-dev) pkg-config --exists ucx ;;
        libboost-dev) "${cxx[@]}" -E -x c++ - <<<'#include <boost/version.hpp>' ;;
        clang-16) command -v clang++-16 ;;
        libclang-rt-16-dev) compgen -G "$(clang++-16 -print-runtime-dir)/libclang_rt.fuzzer*" ;;
        libfabric-bin) command -v fi_pingpong ;;
        libopenmpi-dev) pkg-config --exists ompi-c ;;
        openmpi-bin) command -v mpirun.openmpi ;;
        nftables) command -v nft ;;
        iproute2) command -v ss ;;
        qemu-system-x86) command -v qemu-system-x86_64 ;;
        qemu-user) command -v qemu-aarch64 ;;
        g++-aarch64-linux-gnu) command -v aarch64-linux-gnu-g++ ;;
        busybox-static) [[ -x /bin/busybox ]] && ! ldd /bin/busybox ;;
        debhelper) command -v dh ;;
        gnuplot-nox) command -v gnuplot ;;
        kmod) command -v depmod ;;
        xz-utils) command -v xz ;;
        ibverbs-providers) [[ -e /etc/libibverbs.d/rxe.driver ]] ;;
        *) command -v "$1" ;;
    esac &>/dev/null
}

missing_packages() {
    local package missing=()
    for package in $(printf '%s\n' "$@" | sort -u); do
        have_package "$package" || missing+=("$package")
    done
    echo "${missing[*]}"
}

# Installs those of the packages that are missing and that apt knows. Callers check what is still missing.
install_packages() {
    local missing package known=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=3
        -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0)
    missing=$(missing_packages "$@")
    [[ -n $missing ]] && command -v apt-get >/dev/null || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || return 0
        apt=(sudo "${apt[@]}")
    fi
    echo "installing $missing"
    "${apt[@]}" update || true # One broken source need not stop the others.
    for package in $missing; do
        if apt-cache show "$package" &>/dev/null; then known+=("$package"); fi
    done
    ((${#known[@]} == 0)) || "${apt[@]}" install -y --no-install-recommends "${known[@]}" >/dev/null || true
}

require_packages() {
    local missing
    missing=$(missing_packages "$@")
    [[ -z $missing ]] || {
        echo "${0##*/}: install these Debian packages, or your distribution's equivalents: $missing" >&2
        exit 1
    }
}
