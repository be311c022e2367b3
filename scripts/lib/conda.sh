# shellcheck shell=bash
# conda-forge's libfabric 2.6, MPIs and Python checkers. Nothing is activated, since activation can set FI_PROVIDER.

# conda_environment NAME PACKAGE...: prints the environment's directory, and creates it first if need be.
conda_environment() {
    local cache=${XDG_CACHE_HOME:-$HOME/.cache}/rdmo
    local prefix=$cache/$1
    mkdir -p "$cache"
    {
        flock 9
        if [[ ! -e $prefix/complete ]]; then
            rm -rf "$prefix"
            micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
                "${@:2}" >&2 9>&- || return
            touch "$prefix/complete"
        fi
    } 9>"$cache/lock"
    echo "$prefix"
}

# conda_prefix mpich|openmpi
conda_prefix() { conda_environment "$1-5.0-libfabric-2.6" "$1=5.0" libfabric=2.6 ucx=1.22; }

# It brings a libfabric of its own, and no headers.
intel_mpi_prefix() { conda_environment impi-2021.17 impi_rt=2021.17; }

python_checkers() { conda_environment ruff-0.16-mypy-2.3 ruff=0.16 mypy=2.3; }
