// Attention for one token, as in decoding. Lanes run along the head's width, and keys and values are converted
// as they are used, so each row comes from memory once for all the heads.
#pragma once

#include "attention.h"

namespace sluice {

constexpr int token_tile_cells = 32;

// How a token's visible cells divide. Only their number counts, so neither threads nor gaps between cells change a bit.
struct Parts {
    int64_t tiles, count;

    // More parts suit more threads, and longer ones stream better, so both grow as the square root.
    explicit Parts(int64_t visible) : tiles(ceil_div(visible, token_tile_cells)), count(1) {
        while (count < SLUICE_ATTENTION_PARTS && 4 * count * count <= tiles) count *= 2;
    }
    int64_t first_tile(int64_t part) const { return tiles * part / count; }
};

// One head's softmax over some of its cells.
struct Partial {
    float *data;

    float &peak() const { return data[0]; }
    float &mass() const { return data[1]; }
    float *sums() const { return data + SLUICE_PARTIAL_HEADER; }

    // Not inlined, so that every caller gets the same rounding.
    __attribute__((noinline)) void absorb(Partial other, int64_t width) const {
        const float highest = max(peak(), other.peak());
        const vf own = exp_negative(splat(peak() - highest)), theirs = exp_negative(splat(other.peak() - highest));
        for (int64_t i = 0; i < width; i += lanes) store(sums() + i, fma(load<vf>(other.sums() + i), theirs, load<vf>(sums() + i) * own));
        mass() = other.mass() * theirs[0] + mass() * own[0];
        peak() = highest;
    }

    void finish(float *output, int64_t width) const {
        const float inverse = inverse_mass(mass());
        for (int64_t i = 0; i < width; i += lanes) store(output + i, load<vf>(sums() + i) * inverse);
    }
};

// Walks a tile's rows in address order, which memory serves far faster than the head by head order of their use.
class RowPrefetcher {
  public:
    RowPrefetcher(const void *base, size_t stride, size_t bytes, const CellTile<token_tile_cells> &tile)
        : base((uintptr_t)base), stride(stride), bytes(bytes), cell(tile.cells), end(tile.cells + tile.count) {}

    // The lines in a step, if this many steps are to cover a tile.
    int pace(int64_t steps) const {
        const bool aligned = (base | stride) % cache_line == 0;
        return ceil_div(token_tile_cells * (ceil_div(bytes, cache_line) + !aligned), steps);
    }

    INLINE void advance(int lines) {
        for (; lines > 0; lines--, next += cache_line) {
            if (next >= stop) {
                if (cell == end) return;
                const uintptr_t row = base + *cell++ * stride;
                next = row / cache_line * cache_line;
                stop = row + bytes;
            }
            __builtin_prefetch((const void *)next, 0, 2);
        }
    }

  private:
    uintptr_t base, stride, bytes, next = 0, stop = 0;
    const int64_t *cell, *end;
};

template <class Reader> class TokenAttention {
  public:
    // Computes every part in turn.
    void run(const Attention &a, int64_t token, const MaskRow &mask) {
        const Parts parts(mask.count());
        for (int64_t part = 0; part < parts.count; part++) {
            run_part(a, token, mask, parts, part, part == 0 ? totals[0] : latest[0], sizeof totals[0] / sizeof(float));
            for (int64_t h = 0; part > 0 && h < a.all_heads(); h++) Partial{totals[h]}.absorb({latest[h]}, a.value_width);
        }
        for (int64_t h = 0; h < a.all_heads(); h++) Partial{totals[h]}.finish(a.output(token, h), a.value_width);
    }

    // Writes a Partial for each head, `stride` floats apart.
    __attribute__((noinline)) void run_part(const Attention &a, int64_t token, const MaskRow &mask, const Parts &parts, int64_t part,
                                            float *partials, size_t stride) {
        VisibleCells visible(&mask, 1);
        visible.skip(parts.first_tile(part) * tile_cells);
        visible.take(tiles[0]);
        start(a, token, part == 0);
        for (int64_t left = parts.first_tile(part + 1) - parts.first_tile(part), i = 0; left > 0; left--, i ^= 1) {
            tiles[i ^ 1].count = 0;
            if (left > 1) visible.take(tiles[i ^ 1]);
            add_tile(a, mask, tiles[i], tiles[i ^ 1]);
        }
        for (int64_t h = 0; h < a.all_heads(); h++) {
            const Partial partial{partials + h * stride};
            partial.peak() = peaks[h];
            partial.mass() = sum_lanes(masses[h]);
            memcpy(partial.sums(), sums[h], a.value_width * sizeof(float));
        }
    }

  private:
    static constexpr int tile_cells = token_tile_cells, value_vectors = 4;
    using Tile = CellTile<tile_cells>;

    void start(const Attention &a, int64_t token, bool with_sinks) {
        for (int64_t h = 0; h < a.all_heads(); h++) {
            const float *query = a.query(token, h);
            for (int64_t i = 0; i < a.key_width; i += lanes) store(queries[h] + i, load<vf>(query + i) * a.scale);
            memset(sums[h], 0, a.value_width * sizeof(float));
            peaks[h] = with_sinks ? a.first_peak(h) : -FLT_MAX;
            masses[h] = vf{with_sinks ? a.first_mass() : 0};
        }
    }

    void add_tile(const Attention &a, const MaskRow &mask, const Tile &tile, const Tile &next) {
        score(a, tile, {a.keys, a.key_stride, a.kv_heads * Reader::bytes(a.key_width), next});
        weigh(a, tile, mask);
        gather(a, tile, {a.values, a.value_stride, a.kv_heads * Reader::bytes(a.value_width), next});
    }

    void score(const Attention &a, const Tile &tile, RowPrefetcher ahead) {
        const int pace = ahead.pace(a.kv_heads * ceil_div(a.heads, dot_inputs) * tile_cells / 4);
        for (int64_t kv = 0; kv < a.kv_heads; kv++) {
            for (int c = 0; c < tile.count; c += 4) {
                const uint8_t *keys[4];
                for (int i = 0; i < 4; i++) keys[i] = a.key(tile.cells[c + i]) + kv * Reader::bytes(a.key_width);
                for (int64_t h = kv * a.heads, end = h + a.heads; h < end; h += dot_inputs) {
                    ahead.advance(pace);
                    with_count<dot_inputs>(end - h, [&](auto n) {
                        const float *inputs[n.value];
                        vf4 products[n.value];
                        for (int i = 0; i < n.value; i++) inputs[i] = queries[h + i];
                        dot_four_rows<Reader, n.value>(keys, inputs, a.key_width, products);
                        for (int i = 0; i < n.value; i++) store(scores[h + i] + c, products[i]);
                    });
                }
            }
        }
    }

    // Turns scores into weights relative to each head's running peak.
    void weigh(const Attention &a, const Tile &tile, const MaskRow &mask) {
        constexpr int vectors = tile_cells / lanes;
        uint16_t bias[tile_cells];
        tile.gather_mask(mask, bias);
        for (int64_t h = 0; h < a.all_heads(); h++) {
            for (int c = tile.count; c < tile_cells; c++) scores[h][c] = 0;
            vf logits[vectors], highest = splat(peaks[h]);
            UNROLL for (int v = 0; v < vectors; v++) {
                logits[v] = load<vf>(scores[h] + v * lanes) + load_halves(bias + v * lanes);
                highest = max(highest, logits[v]);
            }
            const float peak = max_lane(highest);
            if (peak != peaks[h]) rescale(a, h, peak);
            UNROLL for (int v = 0; v < vectors; v++) {
                vf weights = exp_negative(logits[v] - peak);
                store(scores[h] + v * lanes, weights);
                masses[h] += weights;
            }
        }
    }

    void rescale(const Attention &a, int64_t h, float peak) {
        const vf decay = exp_negative(splat(peaks[h] - peak));
        for (int64_t i = 0; i < a.value_width; i += lanes) store(sums[h] + i, load<vf>(sums[h] + i) * decay);
        masses[h] *= decay;
        peaks[h] = peak;
    }

    void gather(const Attention &a, const Tile &tile, RowPrefetcher ahead) {
        constexpr int columns = value_vectors * lanes;
        const int pace = ahead.pace(a.kv_heads * ceil_div(a.heads, dot_inputs) * a.value_width / columns * tile_cells / 4);
        for (int64_t kv = 0; kv < a.kv_heads; kv++) {
            for (int64_t at = 0; at < a.value_width; at += columns) {
                for (int64_t h = kv * a.heads, end = h + a.heads; h < end; h += dot_inputs) {
                    with_count<dot_inputs>(end - h, [&](auto n) { gather_columns<n.value>(a, tile, kv, h, at, ahead, pace); });
                }
            }
        }
    }

    // Adds the tile's weighted values to value_vectors*lanes columns of some heads.
    template <int Heads>
    INLINE void gather_columns(const Attention &a, const Tile &tile, int64_t kv, int64_t head, size_t at, RowPrefetcher &ahead, int pace) {
        vf local[Heads][value_vectors];
        UNROLL for (int h = 0; h < Heads; h++) {
            UNROLL for (int v = 0; v < value_vectors; v++) local[h][v] = load<vf>(sums[head + h] + at + v * lanes);
        }
        const size_t offset = Reader::bytes(kv * a.value_width + at / 32 * 32);
        for (int c = 0; c < tile.count; c++) {
            if (c % 4 == 0) ahead.advance(pace);
            const uint8_t *block = a.value(tile.cells[c]) + offset;
            const size_t within = value_vectors * lanes < 32 ? at % 32 : 0;
            UNROLL for (int v = 0; v < value_vectors; v++) {
                vf value = Reader::read(block, within + v * lanes);
                UNROLL for (int h = 0; h < Heads; h++) local[h][v] = fma(value, splat(scores[head + h][c]), local[h][v]);
            }
        }
        UNROLL for (int h = 0; h < Heads; h++) {
            UNROLL for (int v = 0; v < value_vectors; v++) store(sums[head + h] + at + v * lanes, local[h][v]);
        }
    }

    // The padding keeps the heads' rows in different cache sets.
    alignas(cache_line) float queries[max_heads][max_width + 16], sums[max_heads][max_width + 16];
    alignas(cache_line) float totals[max_heads][SLUICE_PARTIAL_HEADER + max_width], latest[max_heads][SLUICE_PARTIAL_HEADER + max_width];
    alignas(cache_line) float scores[max_heads][tile_cells];
    vf masses[max_heads];
    float peaks[max_heads];
    Tile tiles[2];
};

} // namespace sluice
