// Attention for many tokens that see much the same cells, as in prefill. Each lane is a query, so both products
// are plain matrix tiles and the softmax never crosses lanes. Keys and values are converted once for all queries.
#pragma once

#include "attention.h"
#include "operand.h"

namespace sluice {

constexpr int batch_queries = 512;                   // as many as keep their state in the L2 cache
constexpr int block_queries = query_vectors * lanes; // as many as are computed together

template <class Reader> class BatchAttention {
  public:
    // Computes `tokens` tokens from `first`. A cell that one token sees is multiplied, by zero, for those that do
    // not, so a cell that is not finite spoils them all. It then returns false, and the outputs mean nothing.
    bool run(const Attention &a, int64_t first, int64_t tokens, const MaskRow *masks) {
        const int64_t queries = tokens * a.heads;
        for (int64_t q = 0; q < queries; q += block_queries) start(a, first, q, min(q + block_queries, queries));
        VisibleCells visible(masks, tokens);
        visible.take(tiles[0]);
        for (int i = 0; tiles[i].count; i ^= 1) {
            visible.take(tiles[i ^ 1]);
            load_keys_and_values(a, tiles[i]);
            for (int64_t t = 0; t < tokens; t++) load_mask(t, masks[t], tiles[i]);
            add_tile(a, queries, tiles[i], tiles[i ^ 1]);
        }
        bool finite = true;
        for (int64_t q = 0; q < queries; q++) finite &= finish(a, q, a.output(first + q / a.heads, q % a.heads));
        return finite;
    }

  private:
    static constexpr int tile_cells = 64;
    static constexpr int row_stride = max_width + 16; // the padding keeps rows in different cache sets
    static constexpr int last = operand_values - 1;   // of the values in an operand
    using Tile = CellTile<tile_cells>;
    using Vectors = vf[query_vectors];

    struct Block {
        Vectors scale, peak, mass;
        vi queries[max_width / operand_values][query_vectors];
        Vectors sums[max_width];
    };

    // How a token's mask applies to the current tile.
    struct TileMask {
        bool any_visible, any_bias;
        uint16_t bias[tile_cells];
    };

    // The element that belongs to query q, in an array of query_vectors vectors.
    template <class T> static INLINE void set_lane(void *vectors, int64_t q, T value) {
        store((T *)vectors + q % block_queries, value);
    }
    static INLINE float lane(const Vectors &vectors, int64_t q) { return load<float>((float *)vectors + q % block_queries); }

    static INLINE void pack_row(const vf *row, size_t width, int32_t *out) {
        for (size_t v = 0; v < width / lanes / operand_values; v++) {
            store(out + v * lanes, pack_operand(row[v * operand_values], row[v * operand_values + last]));
        }
    }

    void start(const Attention &a, int64_t first_token, int64_t begin, int64_t end) {
        Block &block = blocks[begin / block_queries];
        memset(block.sums, 0, a.value_width * sizeof(Vectors));
        // Spare lanes repeat the last query.
        for (int64_t q = begin; q < begin + block_queries; q++) {
            const int64_t source = min(q, end - 1), head = source % a.heads;
            vf row[max_width / lanes];
            int32_t packed[max_width];
            const float *query = a.query(first_token + source / a.heads, head);
            const float scale = normalize<ReadF32>((const uint8_t *)query, a.key_width, row);
            pack_row(row, a.key_width, packed);
            for (int64_t i = 0; i < a.key_width / operand_values; i++) set_lane(block.queries[i], q, packed[i]);
            set_lane(block.scale, q, scale * a.scale);
            set_lane(block.peak, q, a.first_peak(head));
            set_lane(block.mass, q, a.first_mass());
        }
    }

    static int padded(const Tile &tile) { return (int)ceil_div(tile.count, query_outputs) * query_outputs; }

    void load_keys_and_values(const Attention &a, const Tile &tile) {
        vf rows[operand_values][max_width / lanes];
        for (int c = 0; c < padded(tile); c++) {
            key_scales[c] = normalize<Reader>(a.key(tile.cells[c]), a.key_width, rows[0]);
            pack_row(rows[0], a.key_width, keys[c]);
        }
        for (int c = 0; c < padded(tile); c += operand_values) {
            for (int i = 0; i < operand_values; i++) {
                value_scales[c + i] = normalize<Reader>(a.value(tile.cells[c + i]), a.value_width, rows[i]);
            }
            for (int64_t v = 0; v < a.value_width / lanes; v++) {
                store(values[c / operand_values] + v * lanes, pack_operand(rows[0][v], rows[last][v]));
            }
        }
    }

    void load_mask(int64_t token, const MaskRow &row, const Tile &tile) {
        TileMask &mask = tile_masks[token];
        if (tile.count == tile_cells && tile.cells[tile_cells - 1] - tile.cells[0] == tile_cells - 1) {
            memcpy(mask.bias, row.entries + tile.cells[0], sizeof mask.bias);
        } else {
            tile.gather_mask(row, mask.bias);
        }
        uint16_t visible = 0, biased = 0;
        for (uint16_t bias : mask.bias) {
            visible |= bias ^ half_minus_infinity;
            biased |= bias;
        }
        mask.any_visible = visible;
        mask.any_bias = biased;
    }

    void add_tile(const Attention &a, int64_t queries, const Tile &tile, const Tile &next) {
        const int cells = padded(tile), share = (int)ceil_div(next.count, ceil_div(queries, block_queries));
        int fetched = 0;
        for (int64_t begin = 0; begin < queries; begin += block_queries) {
            for (int end = min(fetched + share, next.count); fetched < end; fetched++) {
                a.prefetch_key<Reader>(next.cells[fetched]);
                a.prefetch_value<Reader>(next.cells[fetched]);
            }
            const int64_t end = min(begin + block_queries, queries);
            bool any_visible = false;
            for (int64_t t = begin / a.heads; t * a.heads < end; t++) any_visible |= tile_masks[t].any_visible;
            if (!any_visible) continue;
            Block &block = blocks[begin / block_queries];
            score(a, block, cells);
            apply_masks(a, begin, end, cells);
            Vectors decay, scale;
            weigh(block, cells, decay, scale);
            gather(a, block, cells, decay, scale);
        }
    }

    __attribute__((noinline)) void score(const Attention &a, const Block &block, int cells) {
        const size_t depth = a.key_width / operand_values;
        for (int c = 0; c < cells; c += query_outputs) {
            multiply_operands<row_stride, 1>(block.queries, keys[c], depth, [&](int n, int v, vf sum) {
                scores[c + n][v] = sum * (block.scale[v] * key_scales[c + n]);
            });
        }
    }

    void apply_masks(const Attention &a, int64_t begin, int64_t end, int cells) {
        vi lane_numbers;
        for (int i = 0; i < lanes; i++) lane_numbers[i] = i;
        for (int64_t t = begin / a.heads; t * a.heads < end; t++) {
            if (!tile_masks[t].any_bias) continue;
            const int from = int(t * a.heads - begin), to = from + (int)a.heads;
            for (int v = max(from, 0) / lanes; v < query_vectors && v * lanes < to; v++) {
                const vi own = (lane_numbers >= from - v * lanes) & (lane_numbers < to - v * lanes);
                for (int c = 0; c < cells; c++) {
                    scores[c][v] += (vf)((vi)splat(half_to_float(tile_masks[t].bias[c])) & own);
                }
            }
        }
    }

    // Turns scores into operands that carry the values' scales and add up to operand_range.
    // The block's sums must then be multiplied by decay, and the tile's by scale.
    __attribute__((noinline)) void weigh(Block &block, int cells, Vectors &decay, Vectors &scale) {
        for (int v = 0; v < query_vectors; v++) {
            vf peak = block.peak[v], mass = {}, total = {};
            for (int c = 0; c < cells; c += 2) peak = max(peak, max(scores[c][v], scores[c + 1][v]));
            for (int c = 0; c < cells; c++) {
                vf weight = exp_negative(scores[c][v] - peak);
                mass += weight;
                total += scores[c][v] = weight * value_scales[c];
            }
            decay[v] = exp_negative(block.peak[v] - peak);
            block.peak[v] = peak;
            block.mass[v] = fma(block.mass[v], decay[v], mass);
            scale[v] = total * (1 / operand_range);
            const vf factor = operand_range / max(total, splat(1e-30f));
            for (int c = 0; c < cells; c += operand_values) {
                weights[c / operand_values][v] = pack_operand(scores[c][v] * factor, scores[c + last][v] * factor);
            }
        }
    }

    __attribute__((noinline))
    void gather(const Attention &a, Block &block, int cells, const Vectors &decay, const Vectors &scale) {
        for (int64_t i = 0, width = a.value_width; i < width; i += query_outputs) {
            multiply_operands<1, row_stride>(weights, values[0] + i, cells / operand_values, [&](int n, int v, vf sum) {
                block.sums[i + n][v] = fma(sum, scale[v], block.sums[i + n][v] * decay[v]);
            });
        }
    }

    // Writes a query's output, and reports whether it is finite.
    bool finish(const Attention &a, int64_t q, float *output) const {
        const Block &block = blocks[q / block_queries];
        const float inverse = inverse_mass(lane(block.mass, q));
        for (int64_t i = 0; i < a.value_width; i++) output[i] = lane(block.sums[i], q) * inverse;
        return __builtin_isfinite(output[0]); // a scale that is not finite reaches every column
    }

    Block blocks[batch_queries / block_queries];
    alignas(cache_line) int32_t keys[tile_cells][row_stride], values[tile_cells / operand_values][row_stride];
    float key_scales[tile_cells], value_scales[tile_cells];
    Vectors scores[tile_cells];
    vi weights[tile_cells / operand_values][query_vectors];
    TileMask tile_masks[batch_queries];
    Tile tiles[2];
};

} // namespace sluice
