// Matrix products. A few tokens consume weights as they are decoded; more share a decoded panel in scratch.
#include "kernels.h"
#include "simd.h"

#ifdef SLUICE_LANES
#include "dense.h"
#include "tile.h"
#if SLUICE_LANES == 16
#include "along.h"
#endif

namespace sluice {
namespace {

constexpr int panel_vectors = 2, panel_rows = panel_vectors * lanes;
constexpr int panel_values = 768 * 16 / lanes; // columns in a panel, which stays in the L1 cache
constexpr int batch_tokens = 192;              // tokens whose inputs stay in the L2 cache
constexpr int dense_batch_tokens = 32;        // the same, for unquantized inputs

// The most tokens for multiply_in_streams. Zen 4 nears its bandwidth with the rows in order.
constexpr int streaming_tokens = lanes == 16 && tuned_for_amd ? 0 : 4;

// One call's work, or a batch of its tokens.
struct Product {
    const uint8_t *weights;
    size_t row_bytes;
    int64_t k, first, end;
    const void *const *inputs;
    float *const *outputs;
    int64_t tokens;

    const uint8_t *row(int64_t r) const { return weights + r * row_bytes; }

    // Rows past the end repeat the last one, and their results are dropped.
    INLINE void point_at(int64_t r, Rows &rows) const {
        for (int i = 0; i < lanes; i++) rows.row[i] = row(min(r + i, end - 1));
    }

    template <class V> INLINE void write(int64_t token, int64_t r, const V &sums) const {
        if ((end - r) * sizeof(float) >= sizeof sums) {
            memcpy(outputs[token] + r, &sums, sizeof sums);
        } else {
            memcpy(outputs[token] + r, &sums, (end - r) * sizeof(float));
        }
    }

    // Calls f on nearly equal batches of at most `limit` tokens.
    template <class F> INLINE void in_batches(int64_t limit, F f) const {
        int64_t size = ceil_div(tokens, ceil_div(tokens, limit));
        for (int64_t t = 0; t < tokens; t += size) {
            f(Product{weights, row_bytes, k, first, end, inputs + t, outputs + t, min(size, tokens - t)});
        }
    }
};

// Walks the coming rows in address order while the current ones, which are read across, are computed.
// A fixed number of prefetches with a variable stride sets the pace without a branch.
struct Prefetcher {
    static constexpr int lead = 12288; // bytes beyond the start of the next rows
    const uint8_t *next;
    size_t stride;

    // Reads the first `count` rows in order: reading them across, cold, is several times slower.
    static INLINE void start(const Product &p, int64_t count) {
        const size_t bytes = min(count * p.row_bytes + lead, (p.end - p.first) * p.row_bytes);
        const volatile uint8_t *first = p.row(p.first);
        for (size_t at = 0; at < bytes; at += cache_line) first[at];
    }

    // Covers `count` rows from r in `prefetches` steps. It idles past the end: those rows are another call's.
    static INLINE Prefetcher over(const Product &p, int64_t r, int64_t count, int64_t prefetches) {
        const int64_t left = (p.end - r) * (int64_t)p.row_bytes - lead;
        if (left <= 0) return {p.row(p.end - 1), 0};
        return {p.row(r) + lead, (size_t)ceil_div(min<int64_t>(count * p.row_bytes, left), prefetches)};
    }

    // Prefetches go to the L2 cache. Zen 4 streams a fifth faster if others to the L1 cache follow `lead` bytes behind.
    template <int Prefetches> INLINE void advance() {
        UNROLL for (int i = 0; i < Prefetches; i++) {
            __builtin_prefetch(next, 0, 2);
            if (tuned_for_amd && i % 2 == 0) __builtin_prefetch(next - lead, 0, 3);
            next += stride;
            asm("" : "+r"(next)); // or the compiler keeps every multiple of the stride on the stack
        }
    }
};

// The cache lines in one group of one vector of rows.
template <class B> constexpr int group_lines = ceil_div(lanes * B::bytes, B::groups * cache_line);

// A sink that multiplies weights straight from registers.
template <class B, int Tokens> struct Multiplier {
    Tile<B, 1, Tokens> tile;
    vf sums[Tokens][1];

    INLINE void group(int g, const typename B::Group &group) { tile.add(g, &group); }
    INLINE void finish(const typename B::Factors &factors) { tile.finish(&factors, sums); }
};

// Prefetches ahead of each lane's row, a few lines with each group: a burst would stall the arithmetic.
template <class B, int Tokens> struct StreamingMultiplier : Multiplier<B, Tokens> {
    // Non-temporal prefetches suit Zen 3, and halve the speed of Ice Lake.
    static constexpr int lead = tuned_for_amd ? 256 : 512, locality = tuned_for_amd ? 0 : 3;
    static constexpr int lines = lanes * ceil_div(B::bytes, cache_line), per_group = ceil_div(lines, B::groups);
    const Rows &rows;
    size_t at;

    INLINE void group(int g, const typename B::Group &group) {
        UNROLL for (int i = 0; i < per_group; i++) {
            const int line = g * per_group + i;
            if (line < lines) __builtin_prefetch(rows.row[line % lanes] + at + lead + line / lanes * cache_line, 0, locality);
        }
        Multiplier<B, Tokens>::group(g, group);
    }
};

// Gives each lane its own part of the rows: a core reads many streams up to a third faster than one.
template <class B, int Tokens> __attribute__((noinline)) void multiply_in_streams(const Product &p) {
    using Sink = StreamingMultiplier<B, Tokens>;
    // An odd length keeps the streams out of each other's cache sets.
    const int64_t even = ceil_div(p.end - p.first, lanes), length = even | (even >= 8);
    auto row_of = [&](int lane, int64_t step) { return min(p.first + lane * length + step, p.end - 1); };
    for (int at = 0; at < Sink::lead; at += cache_line) {
        UNROLL for (int i = 0; i < lanes; i++) __builtin_prefetch(p.row(row_of(i, 0)) + at);
    }
    for (int64_t step = 0; step < length; step++) {
        Rows rows;
        UNROLL for (int i = 0; i < lanes; i++) rows.row[i] = p.row(row_of(i, step));
        Sink sink{{{p.inputs, 0}, {}}, rows, 0};
        for (; sink.at < p.row_bytes; sink.at += B::bytes) B::decode(rows, sink.at, sink);
        UNROLL for (int t = 0; t < Tokens; t++) {
            UNROLL for (int i = 0; i < lanes; i++) p.outputs[t][row_of(i, step)] = sink.sums[t][0][i];
        }
    }
}

template <class B, int Tokens> struct PrefetchingMultiplier : Multiplier<B, Tokens> {
    Prefetcher ahead;

    INLINE void group(int g, const typename B::Group &group) {
        ahead.advance<group_lines<B>>();
        Multiplier<B, Tokens>::group(g, group);
    }
};

// Takes neighbouring rows together, whose sums are stored as one vector.
template <class B, int Tokens> __attribute__((noinline)) void multiply_in_order(const Product &p) {
    const int64_t blocks = p.k / B::values, prefetches = blocks * B::groups * group_lines<B>;
    Prefetcher::start(p, lanes);
    for (int64_t r = p.first; r < p.end; r += lanes) {
        Rows rows;
        p.point_at(r, rows);
        PrefetchingMultiplier<B, Tokens> sink{{{p.inputs, 0}, {}}, Prefetcher::over(p, r + lanes, lanes, prefetches)};
        for (size_t at = 0; at < p.row_bytes; at += B::bytes) B::decode(rows, at, sink);
        UNROLL for (int t = 0; t < Tokens; t++) p.write(t, r, vf(sink.sums[t][0]));
    }
}

template <class B> struct PanelBlock {
    typename B::Group groups[B::groups][panel_vectors];
    typename B::Factors factors[panel_vectors];
};

// A sink that fills one vector of a panel's rows.
template <class B> struct Unpacker {
    PanelBlock<B> *block;
    int vector;
    Prefetcher ahead;

    INLINE void group(int g, const typename B::Group &group) {
        ahead.advance<group_lines<B>>();
        auto &to = block->groups[g][vector];
        UNROLL for (int i = 0; i < B::Group::steps; i++) to.weights[i] = group.weights[i];
        if constexpr (B::scaled) to.scale = group.scale;
    }
    INLINE void finish(const typename B::Factors &factors) { block++->factors[vector] = factors; }
};

// Some consecutive blocks of panel_rows rows, decoded, and every token's sums for those rows.
template <class B> struct Panel {
    static constexpr int64_t capacity = panel_values / B::values;
    PanelBlock<B> blocks[capacity];
    vf sums[batch_tokens][panel_vectors];
    int64_t first, count;
    Prefetcher ahead;

    __attribute__((noinline)) void unpack(const Rows &rows, int vector) {
        Unpacker<B> sink{blocks, vector, ahead};
        for (size_t at = first * B::bytes, end = at + count * B::bytes; at < end; at += B::bytes) B::decode(rows, at, sink);
        ahead = sink.ahead;
    }

    template <int Tokens> __attribute__((noinline)) void multiply(const void *const *inputs, int64_t token) {
        Tile<B, panel_vectors, Tokens> tile(inputs + token, first);
        Prefetcher local_ahead = ahead;
        vf local_sums[Tokens][panel_vectors];
        copy<Tokens>(local_sums, sums + token);
        for (const PanelBlock<B> *block = blocks; block < blocks + count; block++) {
            NO_UNROLL for (int g = 0; g < B::groups; g++) {
                local_ahead.advance<group_lines<B>>();
                tile.add(g, block->groups[g]);
            }
            tile.finish(block->factors, local_sums);
        }
        copy<Tokens>(sums + token, local_sums);
        ahead = local_ahead;
    }

    template <int Tokens> static INLINE void copy(vf (*to)[panel_vectors], const vf (*from)[panel_vectors]) {
        UNROLL for (int t = 0; t < Tokens; t++) {
            UNROLL for (int v = 0; v < panel_vectors; v++) to[t][v] = from[t][v];
        }
    }
};

template <class B> void multiply_panels(const Product &p, Panel<B> &panel) {
    static_assert(sizeof panel <= SLUICE_SCRATCH_BYTES);
    const int64_t blocks = p.k / B::values, passes = ceil_div(p.tokens, panel_tokens);
    const int64_t prefetches = blocks * B::groups * group_lines<B> * (panel_vectors + passes);
    const int64_t per_pass = p.tokens / passes, longer_passes = p.tokens % passes;
    Prefetcher::start(p, panel_rows);
    for (int64_t r = p.first; r < p.end; r += panel_rows) {
        Rows rows[panel_vectors];
        for (int v = 0; v < panel_vectors; v++) p.point_at(r + v * lanes, rows[v]);
        panel.ahead = Prefetcher::over(p, r + panel_rows, panel_rows, prefetches);
        memset(panel.sums, 0, p.tokens * sizeof panel.sums[0]);
        for (panel.first = 0; panel.first < blocks; panel.first += panel.capacity) {
            panel.count = min(panel.capacity, blocks - panel.first);
            for (int v = 0; v < panel_vectors; v++) panel.unpack(rows[v], v);
            for (int64_t pass = 0, t = 0; pass < passes; pass++) {
                int64_t tokens = per_pass + (pass < longer_passes);
                with_count<panel_tokens>(tokens, [&](auto n) { panel.template multiply<n.value>(p.inputs, t); });
                t += tokens;
            }
        }
        for (int64_t t = 0; t < p.tokens; t++) p.write(t, r, panel.sums[t]);
    }
}

// Multiplies the leading rows that RowsAlong suits, and returns how many they were.
template <class B> int64_t multiply_along([[maybe_unused]] const Product &p, [[maybe_unused]] void *scratch) {
#if SLUICE_LANES == 16
    if constexpr (tuned_for_amd && goes_along<B>) {
        static_assert(sizeof(RowsAlong<B>) <= SLUICE_SCRATCH_BYTES);
        const int64_t blocks = p.k / B::values, groups = (p.end - p.first) / lanes;
        if (p.tokens > 1 || groups == 0 || blocks > along_blocks) return 0;
        Prefetcher::start(p, 0);
        ((RowsAlong<B> *)scratch)->run(p.row(p.first), blocks, groups, (const SuperInput *)p.inputs[0], p.outputs[0] + p.first);
        return groups * lanes;
    }
#endif
    return 0;
}

template <class B> void multiply_quantized(Product p, void *scratch) {
    p.row_bytes = p.k / B::values * B::bytes;
    p.first += multiply_along<B>(p, scratch);
    if (p.first == p.end) return;
    if (p.tokens <= register_tokens) {
        with_count<register_tokens>(p.tokens, [&](auto n) {
            if constexpr (n.value <= streaming_tokens) multiply_in_streams<B, n.value>(p);
            else multiply_in_order<B, n.value>(p);
        });
    } else {
        p.in_batches(batch_tokens, [&](const Product &batch) { multiply_panels(batch, *(Panel<B> *)scratch); });
    }
}

template <class Reader> void multiply_dense(Product whole, void *) {
    whole.row_bytes = Reader::bytes(whole.k);
    whole.in_batches(dense_batch_tokens, [](const Product &p) {
        // One row from each quarter of the range makes four long streams, which hardware prefetchers follow well.
        const int64_t quarter = ceil_div(p.end - p.first, 4);
        for (int64_t r = p.first; r < p.first + quarter; r++) {
            int64_t at[4];
            const uint8_t *rows[4];
            for (int i = 0; i < 4; i++) rows[i] = p.row(at[i] = min(r + i * quarter, p.end - 1));
            for (int64_t t = 0; t < p.tokens; t += dot_inputs) {
                with_count<dot_inputs>(p.tokens - t, [&](auto n) {
                    vf4 sums[n.value];
                    dot_four_rows<Reader, n.value>(rows, (const float *const *)p.inputs + t, p.k, sums);
                    for (int i = 0; i < 4 * n.value; i++) p.outputs[t + i / 4][at[i % 4]] = sums[i / 4][i % 4];
                });
            }
        }
    });
}

struct Kernel {
    Format format;
    int block_values;
    void (*multiply)(Product, void *scratch);
};

template <class B> constexpr Kernel quantized = {B::format, B::values, multiply_quantized<B>};
template <class Reader> constexpr Kernel dense = {format_float, 32, multiply_dense<Reader>};

Kernel kernel_for(int type) {
    switch (type) {
    case Q4_K: return quantized<MinBlock<4>>;
    case Q6_K: return quantized<Q6Block>;
    case Q8_0: return quantized<Block<Q8Layout>>;
    case MXFP4: return quantized<Block<MXFP4Layout>>;
    case F32: return dense<ReadF32>;
    case Q5_K: return quantized<MinBlock<5>>;
    case Q5_0: return quantized<Block<Q5Layout>>;
    case Q4_0: return quantized<Block<Q4Layout>>;
    case F16: return dense<ReadF16>;
    case BF16: return dense<ReadBF16>;
    default: return {no_format, 1, nullptr};
    }
}

} // namespace
} // namespace sluice

using namespace sluice;

const char *sluice_kernel_isa(void) { return isa_name; }

int sluice_input_format(int type, int64_t k) {
    Kernel kernel = kernel_for(type);
    return k > 0 && k % kernel.block_values == 0 ? kernel.format : no_format;
}

void sluice_matmul(int type, const void *weights, int64_t k, int64_t first, int64_t rows, const void *const *inputs,
                   float *const *outputs, int64_t tokens, void *scratch) {
    if (rows <= 0 || tokens <= 0) return;
    kernel_for(type).multiply({(const uint8_t *)weights, 0, k, first, first + rows, inputs, outputs, tokens}, scratch);
}

#endif
