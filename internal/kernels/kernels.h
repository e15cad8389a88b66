// CPU kernels for quantized weights and attention. Every function runs on the calling thread alone,
// allocates nothing, and gives results that depend only on its inputs. Types are ggml's type numbers.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Each thread lends the kernels this much scratch memory, aligned to 64 bytes.
#define SLUICE_SCRATCH_BYTES (2u << 20)

// Callers that split a matrix between threads cut it at multiples of this many rows.
#define SLUICE_ROW_TILE 32

// The instruction set that the kernels were compiled for, or "none" in a build without kernels.
const char *sluice_kernel_isa(void);

// The form in which weights of this type, with k columns, want their input; 0 if there is no kernel.
// Types with equal formats can share one prepared input.
int sluice_input_format(int type, int64_t k);

// The size of one token's prepared input: a multiple of 64, at most 4*k + 256.
size_t sluice_input_bytes(int format, int64_t k);

// Prepares one token's k values. input is aligned to 64 bytes.
void sluice_prepare_input(int format, const float *x, void *input, int64_t k);

// outputs[t][first + r] = dot(row first + r of weights, inputs[t]), for r < rows and t < tokens.
// weights points at row 0, in the file's own layout; rows are packed, and need no alignment.
// A result is the same for any first, rows and tokens. Each call restarts the stream from memory, so give it a
// megabyte of weights where there is one.
void sluice_matmul(int type, const void *weights, int64_t k, int64_t first, int64_t rows,
                   const void *const *inputs, float *const *outputs, int64_t tokens, void *scratch);

// Attention over a cache in which most cells may be masked. Strides are in bytes.
struct sluice_attention {
    int kv_type;            // F16 or Q8_0, for both keys and values
    int64_t key_width;      // values in a query or key
    int64_t value_width;    // values in a value or output
    int64_t kv_heads;       // key/value heads, side by side in a row
    int64_t heads;          // query heads that share each of them
    int64_t tokens;         // queries per head
    int64_t cells;          // rows of keys and values, and columns of mask
    float scale;            // multiplies each query-key product
    const float *queries;
    size_t query_token_stride, query_head_stride;
    const void *keys, *values;
    size_t key_stride, value_stride;
    const uint16_t *mask;   // F16, added to the scaled product; -inf hides a cell, whose bytes may be anything
    size_t mask_stride;
    const float *sinks;     // per head, an extra logit with no value; may be NULL
    float *outputs;
    size_t output_token_stride, output_head_stride;
};

// heads counts the query heads of one call.
bool sluice_attention_supported(int kv_type, int64_t key_width, int64_t value_width, int64_t heads);

// A query that sees no cell gives zeros. Prefill is fastest with 512 queries (tokens * heads) in a call.
void sluice_attend(const struct sluice_attention *a, void *scratch);

// Whether sluice_attend would compute any tokens together. If not, the calls below give its bits, read memory
// faster, and let threads share a token.
bool sluice_attention_has_runs(const struct sluice_attention *a);

// A token's cells divide into at most this many parts.
#define SLUICE_ATTENTION_PARTS 32
// One head's result for one part is a partial: this many floats, and value_width more.
#define SLUICE_PARTIAL_HEADER 16

int64_t sluice_attention_parts(const struct sluice_attention *a, int64_t token);

// partials has one for each head and, within that, for each of the token's parts.
void sluice_attend_part(const struct sluice_attention *a, int64_t token, int64_t part, float *partials, void *scratch);

// Makes one head's output from its partials, and spoils them.
void sluice_join_parts(const struct sluice_attention *a, int64_t token, int64_t head, int64_t parts, float *partials);

#ifdef __cplusplus
}
#endif
