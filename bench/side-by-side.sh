# shellcheck shell=bash
# Sourced by the benchmarks that time a nerv command beside a Kaldi program on one core. Sets $nerv and $work.
nerv=$(realpath "${NERV_BUILD:-$(dirname "$0")/../build}/bin/nerv")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE # they would hold Kaldi's products to older instructions
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1

# seconds COMMAND...: the least processor time, user plus system, of three runs
seconds() {
    local TIMEFORMAT='%U %S'
    for _ in 1 2 3; do
        { time "$@" >/dev/null 2>"$work/log"; } 2>&1 || { cat "$work/log" >&2 && exit 1; }
    done | awk '{ t = $1 + $2; if (NR == 1 || t < least) least = t } END { print least }'
}

# compare TITLE KALDI_PROGRAM NERV_COMMAND ARGUMENT...
compare() {
    local theirs ours
    theirs=$(seconds "$2" "${@:4}")
    # shellcheck disable=SC2086 # the command is split into words
    ours=$(seconds "$nerv" --device cpu --threads 1 $3 "${@:4}")
    awk -v title="$1" -v a="$theirs" -v b="$ours" \
        'BEGIN { printf "%-32s Kaldi %6.2f s   nerv %6.2f s   %5.1fx\n", title, a, b, a / b }'
}
