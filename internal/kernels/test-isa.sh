#!/usr/bin/env bash
# Tests the kernels as built for instruction sets other than this machine's own. It never builds llama.cpp.
#
#   internal/kernels/test-isa.sh [none|avx2|avx2-vnni|avx512-vnni|neon-dotprod]...
#
# With no arguments it runs none, avx2 and neon-dotprod. It needs x86-64 Linux, and for NEON Debian's qemu-user
# and g++-aarch64-linux-gnu. COMPILER=clang builds with clang in place of GCC.
set -euo pipefail
cd "$(dirname "$0")"

run() {
    local isa=$1 flags=$2 target=${3:-}
    local cc=${target:+$target-}gcc cxx=${target:+$target-}g++
    if [[ ${COMPILER:-} == clang ]]; then
        cc="clang${target:+ --target=$target}" cxx="clang++${target:+ --target=$target}"
    fi
    printf '%s: ' "$isa"
    SLUICE_TEST_ISA=$isa CGO_ENABLED=1 CC=$cc CXX=$cxx CGO_CFLAGS=-O2 CGO_CXXFLAGS="$flags -Wall -Wextra -Werror" \
        go test -vet=off ${target:+-exec "qemu-aarch64 -cpu neoverse-n1 -L /usr/$target"} .
}

(($#)) || set -- none avx2 neon-dotprod
for isa; do
    case $isa in
    none) run "$isa" -march=x86-64 ;;
    avx2) run "$isa" -march=haswell ;;
    avx2-vnni)
        if grep -qw avx_vnni /proc/cpuinfo; then
            run "$isa" "-march=haswell -mavxvnni"
        else
            run "$isa" "-march=haswell -mavx512vl -mavx512vnni"
        fi
        ;;
    avx512-vnni)
        run "$isa" -march=cascadelake
        run "$isa" "-march=cascadelake -msse4a" # as tuned for AMD
        ;;
    neon-dotprod) GOARCH=arm64 run "$isa" -march=armv8.2-a+dotprod aarch64-linux-gnu ;;
    *)
        echo "unknown instruction set $isa: use none, avx2, avx2-vnni, avx512-vnni or neon-dotprod" >&2
        exit 1
        ;;
    esac
done
