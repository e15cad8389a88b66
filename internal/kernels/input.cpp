// Quantizes activations.
#include "kernels.h"
#include "simd.h"

#ifdef SLUICE_LANES
#include "input.h"

namespace sluice {
namespace {

// Compares bit patterns, so that a NaN wins and reaches the outputs through the scale.
INLINE float largest_magnitude(const float *x, int n) {
    vi largest = {};
    for (int i = 0; i < n; i += lanes) largest = max(largest, load<vi>(x + i) & 0x7fffffff);
    int32_t bits = max_lane(largest);
    return load<float>(&bits);
}

// Values so small that the inverse would overflow become zeros.
INLINE float inverse_scale(float largest) { return largest > 1e-36f ? 127 / largest : 0; }

// Quantizes 16 values, and returns them summed lane by lane.
INLINE vi quantize16(const float *x, float inverse, int8_t *out) {
    vi sum = {};
    UNROLL for (int i = 0; i < 16; i += lanes) {
        vi q = round_to_int(load<vf>(x + i) * inverse);
        store_bytes(out + i, q);
        sum += q;
    }
    return sum;
}

void prepare_super(const float *x, SuperInput &out) {
    float largest = largest_magnitude(x, 256), inverse = inverse_scale(largest);
    out.scale = largest / 127;
    for (int i = 0; i < 8; i++) {
        vi first = quantize16(x + 32 * i, inverse, out.values + 32 * i);
        vi second = quantize16(x + 32 * i + 16, inverse, out.values + 32 * i + 16);
        out.bias[2 * i] = bias_word(first, q6_offset);
        out.bias[2 * i + 1] = bias_word(second, q6_offset);
        out.sums[i] = (int16_t)sum_lanes(first + second);
    }
}

INLINE void prepare_block(const float *x, int offset, BlockInput &out) {
    float largest = largest_magnitude(x, 32), inverse = inverse_scale(largest);
    out.scale = largest / 127;
    out.bias[0] = bias_word(quantize16(x, inverse, out.values) + quantize16(x + 16, inverse, out.values + 16), offset);
}

} // namespace
} // namespace sluice

using namespace sluice;

size_t sluice_input_bytes(int format, int64_t k) {
    size_t bytes = format == format_float   ? k * sizeof(float)
                   : format == format_super ? k / 256 * sizeof(SuperInput)
                                            : k / 32 * sizeof(BlockInput);
    // An odd number of lines spreads packed tokens over all the cache's sets.
    return (ceil_div(bytes, cache_line) | 1) * cache_line;
}

void sluice_prepare_input(int format, const float *x, void *input, int64_t k) {
    if (format == format_float) {
        memcpy(input, x, k * sizeof(float));
    } else if (format == format_super) {
        for (int64_t i = 0; i < k / 256; i++) prepare_super(x + 256 * i, ((SuperInput *)input)[i]);
    } else {
        int offset = format == format_byte ? byte_offset : small_offset;
        for (int64_t i = 0; i < k / 32; i++) prepare_block(x + 32 * i, offset, ((BlockInput *)input)[i]);
    }
}

#endif
