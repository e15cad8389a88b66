// Thin wrappers of ggml's CPU code. The Go files document them.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

void oracle_init(void);
size_t oracle_size(int type, int64_t n);
int oracle_input_type(int type);
void oracle_quantize(int type, const float *x, void *out, int64_t n);
void oracle_dequantize(int type, const void *data, float *out, int64_t n);
void oracle_prepare(int type, const float *x, void *out, int64_t n);
void oracle_multiply(int type, const char *weights, int64_t k, int64_t rows, const char *inputs, int64_t tokens, float *out);
int oracle_attend(int type, int64_t width, int64_t heads, int64_t tokens, int64_t cells, float scale, const float *queries,
                  const void *keys, const void *values, const uint16_t *mask, const float *sinks, float *out);

void oracle_ask_huge_pages(void *memory, size_t size);
void oracle_read(const char *memory, size_t size);
int64_t oracle_dot_products(int64_t rounds);

#ifdef __cplusplus
}
#endif
