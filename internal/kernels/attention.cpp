// Splits a call's tokens into runs that see much the same cells, and picks a kernel for each run.
#include "kernels.h"
#include "simd.h"

#ifdef SLUICE_LANES
#include "attention_batch.h"
#include "attention_token.h"

namespace sluice {
namespace {

// With fewer queries than this, converting keys and values costs more than it saves.
constexpr int min_batch_queries = 32;

template <class Reader> struct Workspace {
    MaskRow masks[batch_queries];
    BatchAttention<Reader> batch;
    TokenAttention<Reader> single;

    void attend(const Attention &a) {
        static_assert(sizeof *this <= SLUICE_SCRATCH_BYTES);
        const int64_t limit = batch_queries / a.heads;
        int64_t count = 0; // of tokens before t that are waiting in masks
        for (int64_t t = 0; t < a.tokens; t++) {
            MaskRow mask = MaskRow::of(a, t);
            if (count == limit || (count > 0 && !see_alike(masks[count - 1], mask))) {
                attend_run(a, t - count, count);
                count = 0;
            }
            masks[count++] = mask;
        }
        attend_run(a, a.tokens - count, count);
    }

    void attend_run(const Attention &a, int64_t first, int64_t count) {
        if (count > 1 && count * a.heads >= min_batch_queries && batch.run(a, first, count, masks)) return;
        for (int64_t t = 0; t < count; t++) single.run(a, first + t, masks[t]);
    }
};

bool width_supported(int64_t width) { return width > 0 && width <= max_width && width % width_multiple == 0; }

} // namespace
} // namespace sluice

using namespace sluice;

bool sluice_attention_supported(int kv_type, int64_t key_width, int64_t value_width, int64_t heads) {
    return (kv_type == F16 || kv_type == Q8_0) && width_supported(key_width) && width_supported(value_width) &&
           heads > 0 && heads <= max_heads;
}

void sluice_attend(const sluice_attention *a, void *scratch) {
    if (a->kv_type == F16) {
        ((Workspace<ReadF16> *)scratch)->attend({*a});
    } else {
        ((Workspace<ReadQ8> *)scratch)->attend({*a});
    }
}

#endif
