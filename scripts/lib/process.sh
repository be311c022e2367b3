# shellcheck shell=bash
# Keeping a script's processes to itself.

PATH=$PATH:/usr/sbin:/sbin

# isolate_network [ARG]...: runs the calling script again with those arguments, in a network namespace that has
# only loopback. Returns once inside it, or if the system allows none.
isolate_network() {
    local unshare=(unshare --net)
    ((EUID == 0)) || unshare+=(--map-root-user)
    if [[ ${RDMO_ISOLATED_PID-} == "$$" ]]; then
        ip link set lo up
    elif "${unshare[@]}" ip link set lo up 2>/dev/null; then
        RDMO_ISOLATED_PID=$$ exec "${unshare[@]}" "$0" "$@"
    fi
}

# Ends this shell's own background jobs, and waits for them.
stop_jobs() {
    local running
    read -ra running -d '' < <(jobs -rp) || true
    ((${#running[@]} == 0)) || kill "${running[@]}" 2>/dev/null || true
    wait
}
