# shellcheck shell=bash
# One rdmo-worker that everything a script runs must attach to. The script's exit trap calls stop_jobs.

# await_worker WHAT COMMAND...: repeats the command until it succeeds. The deadline only catches hangs.
await_worker() {
    local deadline=$((SECONDS + 300))
    until "${@:2}"; do
        if [[ ! -e /proc/$worker_pid ]] || ((SECONDS > deadline)); then
            tail -n 20 "$worker_log" >&2
            echo "error: the worker never $1" >&2
            return 1
        fi
        sleep 0.05
    done
}

# start_worker LOG COMMAND...
start_worker() {
    worker_log=$1
    export FI_RDMO_WORKER=unix:test-$$-$RANDOM FI_RDMO_WORKER_REQUIRED=1
    : >"$worker_log"
    "${@:2}" --listen "$FI_RDMO_WORKER" </dev/null &>>"$worker_log" &
    worker_pid=$!
    await_worker 'became ready' grep -q '^rdmo-worker ready' "$worker_log"
}

# worker_count NAME: from the last line of counts.
worker_count() { sed -nE "s/^rdmo-worker stats:.* $1=([0-9]+).*/\1/p" "$worker_log" | tail -n 1; }

worker_is_empty() {
    kill -USR1 "$worker_pid" && [[ $(worker_count targets)$(worker_count endpoints)$(worker_count regions) == 000 ]]
}

# Fails unless the worker keeps nothing of the targets that have gone, and exits cleanly.
stop_worker() {
    await_worker 'let go of its targets' worker_is_empty || return
    kill "$worker_pid"
    wait "$worker_pid" || { echo "error: the worker's exit status is $?" >&2; cat "$worker_log" >&2; return 1; }
}
