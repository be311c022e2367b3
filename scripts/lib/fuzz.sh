# shellcheck shell=bash
# Running the fuzzers of prov/rdmo/test/fuzz, once build/asan/rdmo-fuzz is built.

# The names come from the program's own table, so that a new fuzzer cannot be left out.
# shellcheck disable=SC2034
mapfile -t FUZZ_TARGETS < <(grep -oP '\{"\K\w+(?=",)' prov/rdmo/test/fuzz/main.cpp)

# run_fuzzer TARGET CORPUS [LIBFUZZER_OPTION]...: prints one line, or else the failure.
run_fuzzer() {
    local target=$1 corpus=$2 log=$2.log
    use_symbolizer
    mkdir -p build/fuzz "$corpus"
    # With fixed addresses a run repeats, and the sanitizer starts under any kernel.
    # A library that Debian's libfabric loads would take the signals of a crash.
    if IPATH_NO_BACKTRACE=1 setarch -R build/asan/rdmo-fuzz --target="$target" --seed-into="$corpus" -max_len=4096 -timeout=120 -reload=0 \
        -artifact_prefix="build/fuzz/$target-" "${@:3}" "$corpus" &>"$log"; then
        sed -nE "s/^#([0-9]+)\s+DONE +cov: ([0-9]+).*/$target: \1 inputs, \2 edges/p" "$log"
    else
        grep -av '^#[0-9]' "$log" | tail -n 80
        echo "error: $target failed; replay with build/asan/rdmo-fuzz --target=$target FILE"
        return 1
    fi
}
