#!/bin/sh
# Generates ./configure. A release tarball has it already.
set -eu
cd "$(dirname "$0")"
mkdir -p config
autoreconf --install
