#!/usr/bin/env bash
# Rewrites link/hot-functions with the functions that a plain submission runs. Needs valgrind.
# Run it when `cargo bench --bench peers -- latency` has slipped; a list that is out of date costs only speed.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo build --release --locked
bin=$PWD/target/release
scratch=$(mktemp -d)
export GRIDMILL_DIR=$scratch
trap '"$bin/gridmill" stop; rm -rf "$scratch"' EXIT
printf '[node]\ncores = 2\n' >"$scratch/gridmill.toml"
"$bin/submit" --wait /bin/true >/dev/null
valgrind --quiet --tool=callgrind --demangle=no --compress-strings=no \
    --callgrind-out-file="$scratch/calls" "$bin/submit" --wait /bin/true >/dev/null

# Rust's names, with a wildcard for each hash, since those change with every build.
sed -n -E "s/^fn=(_ZN|_R)([^']*).*/\1\2/p" "$scratch/calls" |
    sed -E 's/17h[0-9a-f]{16}E.*/17h/; s/\.llvm\..*//; s/Cs[0-9A-Za-z]{8,12}_/Cs*_/g' |
    LC_ALL=C sort -u >link/hot-functions
