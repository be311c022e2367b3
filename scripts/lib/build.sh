# shellcheck shell=bash
# The build in build/. The current directory is the top of the source tree.

# configure_build [OPTION]...: configures build/, unless it has those options already.
# shellcheck disable=SC2120  # Other scripts give options.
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

# make_sanitized asan|tsan|general FILE...: see sanitized.mk.
make_sanitized() {
    local files=("${@:2}")
    make_build -f Makefile -f ../scripts/lib/sanitized.mk "${files[@]/#/$1/}" SANITIZER="$1"
}

# Without it, Clang's sanitizers name no function or line unless all of LLVM 16 is installed.
use_symbolizer() { ASAN_SYMBOLIZER_PATH=$(command -v llvm-symbolizer-16 || command -v addr2line) && export ASAN_SYMBOLIZER_PATH; }

# build_quietly NAME COMMAND...: runs the command in any configuration of build/, and shows its log only if it fails.
build_quietly() {
    local log=build/logs/$1-build.log
    mkdir -p build/logs
    echo "building (log: $log)"
    { configure_build && "${@:2}"; } &>"$log" || { tail -n 30 "$log" >&2; return 1; }
}
