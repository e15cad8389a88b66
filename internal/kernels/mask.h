// Reads an attention mask 32 cells at a time, so that hidden cells cost one comparison for each cache line.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace sluice {

constexpr int chunk_cells = 32;

// One token's mask, and the range of chunks outside which it hides everything.
struct MaskRow {
    const uint16_t *entries;
    int64_t cells, first, end;

    static MaskRow of(const sluice_attention &a, int64_t token) {
        MaskRow row = {(const uint16_t *)((const char *)a.mask + token * a.mask_stride), a.cells, 0,
                       ceil_div(a.cells, chunk_cells)};
        while (row.end > 0 && !row.visible(row.end - 1)) row.end--;
        while (row.first < row.end && !row.visible(row.first)) row.first++;
        return row;
    }

    INLINE uint32_t visible(int64_t chunk) const {
        const int64_t at = chunk * chunk_cells;
        if (__builtin_expect(at + chunk_cells <= cells, 1)) return visible_bits(entries + at);
        uint32_t bits = 0;
        for (int64_t i = at; i < cells; i++) bits |= uint32_t(entries[i] != half_minus_infinity) << (i - at);
        return bits;
    }

    int64_t count() const {
        int64_t cells_seen = 0;
        for (int64_t chunk = first; chunk < end; chunk++) cells_seen += __builtin_popcount(visible(chunk));
        return cells_seen;
    }
};

// Whether most of the cells that either token sees are seen by both, as neighbours in a prompt do.
inline bool see_alike(const MaskRow &a, const MaskRow &b) {
    int64_t both = 0, either = 0;
    for (int64_t chunk = min(a.first, b.first), end = max(a.end, b.end); chunk < end; chunk++) {
        uint32_t x = a.visible(chunk), y = b.visible(chunk);
        both += __builtin_popcount(x & y);
        either += __builtin_popcount(x | y);
    }
    return 2 * both >= either;
}

// Up to Capacity cells, in order. Entries past count repeat the last, so that kernels can work in whole groups.
template <int Capacity> struct CellTile {
    int count;
    int64_t cells[Capacity];

    // Copies these cells' mask entries, and hides the repeats.
    INLINE void gather_mask(const MaskRow &row, uint16_t *out) const {
        for (int c = 0; c < Capacity; c++) out[c] = c < count ? row.entries[cells[c]] : half_minus_infinity;
    }
};

// Lists the cells that any of some tokens sees.
class VisibleCells {
  public:
    VisibleCells(const MaskRow *rows, int64_t count) : rows(rows), count(count) {
        for (int64_t t = 0; t < count; t++) {
            if (rows[t].first == rows[t].end) continue;
            next_chunk = min(next_chunk, rows[t].first);
            end = max(end, rows[t].end);
        }
    }

    void skip(int64_t cells) {
        for (; cells > 0 && refill(); pending = 0) {
            if (cells < __builtin_popcount(pending)) {
                while (cells-- > 0) pending &= pending - 1;
                return;
            }
            cells -= __builtin_popcount(pending);
        }
    }

    template <int Capacity> void take(CellTile<Capacity> &tile) {
        int n = 0;
        while (n < Capacity && (pending || refill())) {
            tile.cells[n++] = (next_chunk - 1) * chunk_cells + __builtin_ctz(pending);
            pending &= pending - 1;
        }
        tile.count = n;
        for (; n > 0 && n < Capacity; n++) tile.cells[n] = tile.cells[n - 1];
    }

  private:
    INLINE bool refill() {
        for (; !pending && next_chunk < end; next_chunk++) {
            for (int64_t t = count - 1; t >= 0 && pending != ~0u; t--) pending |= rows[t].visible(next_chunk);
        }
        return pending;
    }

    const MaskRow *rows;
    int64_t count, next_chunk = INT64_MAX, end = 0;
    uint32_t pending = 0; // cells of the chunk before next_chunk that are yet to be listed
};

} // namespace sluice
