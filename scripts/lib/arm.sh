# shellcheck shell=bash
# The aarch64 cross-build, in build/arm. The current directory is the top of the source tree.

# Prints the directory of Debian's arm64 libraries, and unpacks them first if need be. apt gets a state of its
# own, so the host's packages and architectures stay as they are.
arm_sysroot() {
    local cache=${XDG_CACHE_HOME:-$HOME/.cache}/rdmo package link
    local sysroot=$cache/arm64 state=$cache/arm64/apt
    local packages=(libc6-dev libstdc++6 libfabric-dev libibverbs-dev libsodium-dev libboost-dev libcli11-dev
        libjansson-dev libxxhash-dev)
    local apt=(apt-get -qq -o Acquire::Retries=3 -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::Cache="$state" -o Dir::State::Lists="$state/lists" -o Dir::State::status="$state/status"
        -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)")
    mkdir -p "$cache"
    {
        flock 9
        if [[ $(cat "$sysroot/complete" 2>/dev/null) != "${packages[*]}" ]]; then
            rm -rf "$sysroot"
            mkdir -p "$state"/{lists,archives}/partial
            : >"$state/status"
            "${apt[@]}" update >&2 || true # One broken source need not stop the others.
            "${apt[@]}" install -y --download-only --no-install-recommends "${packages[@]}" >&2 || return
            for package in "$state"/archives/*.deb; do dpkg -x "$package" "$sysroot" || return; done
            rm -rf "$state"
            # An absolute link would lead to the host's file.
            find "$sysroot" -type l -lname '/*' | while read -r link; do
                ln -sfnr "$sysroot$(readlink "$link")" "$link"
            done
            echo "${packages[*]}" >"$sysroot/complete"
        fi
    } 9>"$cache/arm64.lock"
    echo "$sysroot"
}

# build_for_arm SYSROOT: builds the worker and the plugin. The host's compiler settings do not apply.
build_for_arm() (
    unset CPPFLAGS LDFLAGS LIBS PKG_CONFIG_PATH
    mkdir -p build/arm
    cd build/arm || return
    [[ Makefile -nt $1/complete ]] || ../../configure --host=aarch64-linux-gnu --with-sysroot="$1" --enable-werror \
        --with-verbs --without-ucx CFLAGS=-O1 CXXFLAGS=-O1 \
        CC="aarch64-linux-gnu-gcc --sysroot=$1" CXX="aarch64-linux-gnu-g++ --sysroot=$1" \
        PKG_CONFIG="env PKG_CONFIG_SYSROOT_DIR=$1 pkg-config" \
        PKG_CONFIG_LIBDIR="$1/usr/lib/aarch64-linux-gnu/pkgconfig:$1/usr/share/pkgconfig" || return
    make -j "$(nproc)" prov/rdmo/worker/rdmo-worker prov/rdmo/librdmo-fi.la
)
