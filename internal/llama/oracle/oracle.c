#include "oracle.h"

#include <stdbool.h>
#include <string.h>

// cgo cannot include another module's headers, so these repeat the parts of ggml.h and ggml-cpu.h that are used.
struct ggml_context;
struct ggml_tensor;
struct ggml_cgraph;

struct ggml_init_params {
    size_t mem_size;
    void *mem_buffer;
    bool no_alloc;
};

struct ggml_type_traits {
    const char *type_name;
    int64_t blck_size, blck_size_interleave;
    size_t type_size;
    bool is_quantized;
    void (*to_float)(const void *, float *, int64_t);
};

struct ggml_type_traits_cpu {
    void (*from_float)(const float *, void *, int64_t);
    void (*vec_dot)(int n, float *s, size_t bs, const void *x, size_t bx, const void *y, size_t by, int nrc);
    int vec_dot_type;
};

void ggml_cpu_init(void);
const struct ggml_type_traits *ggml_get_type_traits(int type);
const struct ggml_type_traits_cpu *ggml_get_type_traits_cpu(int type);
size_t ggml_row_size(int type, int64_t n);
size_t ggml_quantize_chunk(int type, const float *, void *, int64_t start, int64_t rows, int64_t k, const float *imatrix);
struct ggml_context *ggml_init(struct ggml_init_params);
void ggml_free(struct ggml_context *);
struct ggml_tensor *ggml_new_tensor_3d(struct ggml_context *, int type, int64_t, int64_t, int64_t);
struct ggml_tensor *ggml_permute(struct ggml_context *, struct ggml_tensor *, int, int, int, int);
struct ggml_tensor *ggml_flash_attn_ext(struct ggml_context *, struct ggml_tensor *q, struct ggml_tensor *k,
                                        struct ggml_tensor *v, struct ggml_tensor *mask, float scale, float max_bias,
                                        float softcap);
void ggml_flash_attn_ext_add_sinks(struct ggml_tensor *, struct ggml_tensor *sinks);
void *ggml_get_data(const struct ggml_tensor *);
size_t ggml_nbytes(const struct ggml_tensor *);
struct ggml_cgraph *ggml_new_graph(struct ggml_context *);
void ggml_build_forward_expand(struct ggml_cgraph *, struct ggml_tensor *);
int ggml_graph_compute_with_ctx(struct ggml_context *, struct ggml_cgraph *, int threads);

enum { F32 = 0, F16 = 1 };

void oracle_init(void) { ggml_cpu_init(); }
size_t oracle_size(int type, int64_t n) { return ggml_row_size(type, n); }
int oracle_input_type(int type) { return ggml_get_type_traits_cpu(type)->vec_dot_type; }
void oracle_quantize(int type, const float *x, void *out, int64_t n) { ggml_quantize_chunk(type, x, out, 0, 1, n, NULL); }

void oracle_dequantize(int type, const void *data, float *out, int64_t n) {
    if (type == F32) {
        memcpy(out, data, n * sizeof(float));
    } else {
        ggml_get_type_traits(type)->to_float(data, out, n);
    }
}

void oracle_prepare(int type, const float *x, void *out, int64_t n) {
    ggml_get_type_traits_cpu(oracle_input_type(type))->from_float(x, out, n);
}

// Goes 16 rows at a time, as ggml's own products do.
void oracle_multiply(int type, const char *weights, int64_t k, int64_t rows, const char *inputs, int64_t tokens,
                     float *out) {
    const struct ggml_type_traits_cpu *traits = ggml_get_type_traits_cpu(type);
    const size_t row_size = ggml_row_size(type, k), input_size = ggml_row_size(traits->vec_dot_type, k);
    for (int64_t first = 0; first < rows; first += 16) {
        for (int64_t t = 0; t < tokens; t++) {
            for (int64_t r = first; r < first + 16 && r < rows; r++) {
                traits->vec_dot((int)k, out + t * rows + r, 0, weights + r * row_size, 0, inputs + t * input_size, 0, 1);
            }
        }
    }
}

static struct ggml_tensor *tensor(struct ggml_context *ctx, int type, int64_t a, int64_t b, int64_t c, const void *data) {
    struct ggml_tensor *t = ggml_new_tensor_3d(ctx, type, a, b, c);
    memcpy(ggml_get_data(t), data, ggml_nbytes(t));
    return t;
}

int oracle_attend(int type, int64_t width, int64_t heads, int64_t tokens, int64_t cells, float scale, const float *queries,
                  const void *keys, const void *values, const uint16_t *mask, const float *sinks, float *out) {
    const size_t size = (1 << 20) + 8 * tokens * heads * width + 4 * cells * width + 2 * tokens * cells;
    struct ggml_context *ctx = ggml_init((struct ggml_init_params){.mem_size = size});
    struct ggml_tensor *q = ggml_permute(ctx, tensor(ctx, F32, width, heads, tokens, queries), 0, 2, 1, 3);
    struct ggml_tensor *k = tensor(ctx, type, width, cells, 1, keys), *v = tensor(ctx, type, width, cells, 1, values);
    struct ggml_tensor *result = ggml_flash_attn_ext(ctx, q, k, v, tensor(ctx, F16, cells, tokens, 1, mask), scale, 0, 0);
    if (sinks) ggml_flash_attn_ext_add_sinks(result, tensor(ctx, F32, heads, 1, 1, sinks));
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, result);
    int status = ggml_graph_compute_with_ctx(ctx, graph, 1);
    memcpy(out, ggml_get_data(result), ggml_nbytes(result));
    ggml_free(ctx);
    return status;
}
