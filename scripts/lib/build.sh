# shellcheck shell=bash
# Out-of-tree builds. The current directory is the top of the source tree.

# configure_in DIR [OPTION]...: keeps a configuration that has those options already.
configure_in() {
    local dir=$1 source=$PWD option current
    shift
    [[ -x configure ]] || ./autogen.sh
    if [[ -f $dir/Makefile ]] && current=$("$dir/config.status" --config); then
        for option in "$@"; do
            [[ $current == *"$option"* ]] || current=stale
        done
        [[ $current == stale ]] || return 0
    fi
    mkdir -p "$dir"
    # A relative path keeps any odd character of the checkout's name out of the makefiles.
    (cd "$dir" && "$(realpath --relative-to . "$source")/configure" "$@")
}

# make_in DIR [TARGET]...
make_in() { make --no-print-directory -j "$(nproc)" -C "$@"; }
