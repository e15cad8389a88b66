// Attention for one token, as in decoding. Lanes run along the head's width, and keys and values are converted
// as they are used, so each row comes from memory once for all the heads.
#pragma once

#include "attention.h"

namespace sluice {

template <class Reader> class TokenAttention {
  public:
    void run(const Attention &a, int64_t token, const MaskRow &mask) {
        start(a, token);
        VisibleCells visible(&mask, 1);
        visible.take(tiles[0]);
        for (int i = 0; tiles[i].count; i ^= 1) {
            visible.take(tiles[i ^ 1]);
            score(a, tiles[i], tiles[i ^ 1]);
            weigh(a, tiles[i], mask);
            gather(a, tiles[i], tiles[i ^ 1]);
        }
        finish(a, token);
    }

  private:
    static constexpr int tile_cells = 32, value_vectors = 4;
    using Tile = CellTile<tile_cells>;

    void start(const Attention &a, int64_t token) {
        for (int64_t h = 0; h < a.heads; h++) {
            const float *query = a.query(token, h);
            for (int64_t i = 0; i < a.key_width; i += lanes) store(queries[h] + i, load<vf>(query + i) * a.scale);
            memset(sums[h], 0, a.value_width * sizeof(float));
            peaks[h] = a.first_peak(h);
            masses[h] = vf{a.first_mass()};
        }
    }

    void score(const Attention &a, const Tile &tile, const Tile &next) {
        for (int c = 0; c < tile.count; c += 4) {
            const uint8_t *keys[4];
            for (int i = 0; i < 4; i++) keys[i] = a.key(tile.cells[c + i]);
            for (int i = c; i < min(c + 4, next.count); i++) a.prefetch_key<Reader>(next.cells[i]);
            for (int64_t h = 0; h < a.heads; h += dot_inputs) {
                with_count<dot_inputs>(a.heads - h, [&](auto n) {
                    const float *inputs[n.value];
                    vf4 products[n.value];
                    for (int i = 0; i < n.value; i++) inputs[i] = queries[h + i];
                    dot_four_rows<Reader, n.value>(keys, inputs, a.key_width, products);
                    for (int i = 0; i < n.value; i++) store(scores[h + i] + c, products[i]);
                });
            }
        }
    }

    // Turns scores into weights relative to each head's running peak.
    void weigh(const Attention &a, const Tile &tile, const MaskRow &mask) {
        constexpr int vectors = tile_cells / lanes;
        uint16_t bias[tile_cells];
        tile.gather_mask(mask, bias);
        for (int64_t h = 0; h < a.heads; h++) {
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

    void gather(const Attention &a, const Tile &tile, const Tile &next) {
        for (int64_t at = 0; at < a.value_width; at += value_vectors * lanes) {
            for (int64_t h = 0; h < a.heads; h += dot_inputs) {
                with_count<dot_inputs>(a.heads - h, [&](auto n) { gather_columns<n.value>(a, tile, next, h, at); });
            }
        }
    }

    // Adds the tile's weighted values to value_vectors*lanes columns of some heads.
    template <int Heads>
    INLINE void gather_columns(const Attention &a, const Tile &tile, const Tile &next, int64_t head, size_t at) {
        vf local[Heads][value_vectors];
        UNROLL for (int h = 0; h < Heads; h++) {
            UNROLL for (int v = 0; v < value_vectors; v++) local[h][v] = load<vf>(sums[head + h] + at + v * lanes);
        }
        const size_t offset = Reader::bytes(at / 32 * 32);
        const int prefetched = head == 0 ? next.count : 0;
        for (int c = 0; c < tile.count; c++) {
            if (c < prefetched) a.prefetch(a.value(next.cells[c]) + offset, Reader::bytes(max(value_vectors * lanes, 32)));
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

    void finish(const Attention &a, int64_t token) {
        for (int64_t h = 0; h < a.heads; h++) {
            const float inverse = inverse_mass(sum_lanes(masses[h]));
            float *output = a.output(token, h);
            for (int64_t i = 0; i < a.value_width; i += lanes) store(output + i, load<vf>(sums[h] + i) * inverse);
        }
    }

    // The padding keeps the heads' rows in different cache sets.
    alignas(cache_line) float queries[max_heads][max_width + 16], sums[max_heads][max_width + 16];
    alignas(cache_line) float scores[max_heads][tile_cells];
    vf masses[max_heads];
    float peaks[max_heads];
    Tile tiles[2];
};

} // namespace sluice
