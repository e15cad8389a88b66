// Splits a call's tokens into runs that see much the same cells, and picks a kernel for each run.
#include "kernels.h"
#include "simd.h"

#ifdef SLUICE_LANES
#include "attention_batch.h"
#include "attention_token.h"

namespace sluice {
namespace {

// With fewer tokens than this, converting keys and values costs more than it saves.
constexpr int min_run_tokens = 4;

// Calls visit(first, count) for each run of tokens, whose masks it leaves in `masks` meanwhile.
template <class Visit> void each_run(const Attention &a, MaskRow *masks, Visit visit) {
    const int64_t limit = batch_queries / a.heads;
    int64_t count = 0; // of tokens before t that are waiting in masks
    for (int64_t t = 0; t < a.tokens; t++) {
        MaskRow mask = MaskRow::of(a, t);
        if (count == limit || (count > 0 && !see_alike(masks[count - 1], mask))) {
            visit(t - count, count);
            count = 0;
        }
        masks[count++] = mask;
    }
    visit(a.tokens - count, count);
}

template <class Reader> struct Workspace {
    MaskRow masks[batch_queries];
    BatchAttention<Reader> batch;
    TokenAttention<Reader> single;

    void attend(const Attention &all) {
        static_assert(sizeof *this <= SLUICE_SCRATCH_BYTES);
        for (int64_t kv_head = 0; kv_head < all.kv_heads; kv_head++) {
            const Attention a = all.only<Reader>(kv_head);
            each_run(a, masks, [&](int64_t first, int64_t count) {
                if (count >= min_run_tokens && batch.run(a, first, count, masks)) return;
                for (int64_t t = 0; t < count; t++) single.run(a, first + t, masks[t]);
            });
        }
    }

    void attend_part(const Attention &a, int64_t token, int64_t part, float *partials) {
        const MaskRow mask = MaskRow::of(a, token);
        const Parts parts(mask.count());
        const size_t floats = SLUICE_PARTIAL_HEADER + a.value_width;
        single.run_part(a, token, mask, parts, part, partials + part * floats, parts.count * floats);
    }
};

template <class Use> void with_workspace(const sluice_attention *a, void *scratch, Use use) {
    if (a->kv_type == F16) {
        use(*(Workspace<ReadF16> *)scratch);
    } else {
        use(*(Workspace<ReadQ8> *)scratch);
    }
}

bool width_supported(int64_t width) { return width > 0 && width <= max_width && width % width_multiple == 0; }

} // namespace
} // namespace sluice

using namespace sluice;

bool sluice_attention_supported(int kv_type, int64_t key_width, int64_t value_width, int64_t heads) {
    return (kv_type == F16 || kv_type == Q8_0) && width_supported(key_width) && width_supported(value_width) &&
           heads > 0 && heads <= max_heads;
}

void sluice_attend(const sluice_attention *a, void *scratch) {
    with_workspace(a, scratch, [&](auto &workspace) { workspace.attend({*a}); });
}

bool sluice_attention_has_runs(const sluice_attention *a) {
    if (a->tokens < min_run_tokens) return false;
    MaskRow masks[batch_queries];
    bool found = false;
    each_run({*a}, masks, [&](int64_t, int64_t count) { found |= count >= min_run_tokens; });
    return found;
}

int64_t sluice_attention_parts(const sluice_attention *a, int64_t token) { return Parts(MaskRow::of(*a, token).count()).count; }

void sluice_attend_part(const sluice_attention *a, int64_t token, int64_t part, float *partials, void *scratch) {
    with_workspace(a, scratch, [&](auto &workspace) { workspace.attend_part({*a}, token, part, partials); });
}

void sluice_join_parts(const sluice_attention *a, int64_t token, int64_t head, int64_t parts, float *partials) {
    const Partial total{partials};
    for (int64_t part = 1; part < parts; part++) total.absorb({partials + part * (SLUICE_PARTIAL_HEADER + a->value_width)}, a->value_width);
    total.finish(Attention{*a}.output(token, head), a->value_width);
}

#endif
