# shellcheck shell=bash
# The build in build/. The current directory is the top of the source tree.

# configure_build [OPTION]...: configures build/, unless it has those options already.
configure_build() {
    local option current
    [[ -x configure ]] || ./autogen.sh || return
    if [[ -f build/Makefile ]] && current=$(build/config.status --config); then
        for option in "$@"; do
            [[ $current == *"$option"* ]] || current=stale
        done
        [[ $current == stale ]] || return 0
    fi
    mkdir -p build
    # Line numbers are enough for a backtrace, and full debugging information slows the build.
    (cd build && ../configure CXXFLAGS="${CXXFLAGS--O2 -g1}" "$@")
}

# make_build [TARGET]...
make_build() { make --no-print-directory -j "$(nproc)" -C build "$@"; }
