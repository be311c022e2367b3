# shellcheck shell=bash
# conda-forge's libfabric 2.6 and MPIs. Nothing is activated, since activation can set FI_PROVIDER.

# conda_prefix mpich|openmpi: prints the environment's directory, and creates it first if need be.
conda_prefix() {
    local cache=${XDG_CACHE_HOME:-$HOME/.cache}/rdmo
    local prefix=$cache/$1-5.0-libfabric-2.6
    mkdir -p "$cache"
    {
        flock 9
        if [[ ! -e $prefix/complete ]]; then
            rm -rf "$prefix"
            micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
                "$1=5.0" libfabric=2.6 ucx=1.22 >&2 9>&- || return
            touch "$prefix/complete"
        fi
    } 9>"$cache/lock"
    echo "$prefix"
}
