// What one core can do at best, for benchmarks to compare with.
#include <sys/mman.h>

#include "../../kernels/simd.h"
#include "oracle.h"

void oracle_ask_huge_pages([[maybe_unused]] void *memory, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(memory, size, MADV_HUGEPAGE);
#endif
}

#ifdef SLUICE_LANES
using namespace sluice;

void oracle_read(const char *memory, size_t size) {
    vi all = {};
    for (size_t at = 0; at + sizeof all <= size; at += sizeof all) all |= load<vi>(memory + at);
    settle(all);
}

int64_t oracle_dot_products(int64_t rounds) {
    constexpr int chains = 12;
    const int8_t inputs[16] = {1, 2, 3, 4};
    vi sums[chains] = {}, weights = splat(1);
    for (int64_t round = 0; round < rounds; round++) {
        UNROLL for (vi &sum : sums) {
            settle(weights);
            sum = dot4<false>(sum, weights, load_inputs(inputs), 0);
            settle(sum);
        }
    }
    return rounds * chains * lanes * 4;
}

#else

void oracle_read(const char *, size_t) {}
int64_t oracle_dot_products(int64_t) { return 0; }

#endif
