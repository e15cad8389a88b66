// What Sluice uses of llama.h and ggml's headers, which cgo cannot include from another module.
// The names are upstream's; TestDeclarationsMatchUpstream compares every one with the real headers.
#pragma once

#ifdef SLUICE_LIBLLAMA
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <llama.h>
#else

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum ggml_type { GGML_TYPE_F32 = 0, GGML_TYPE_F16 = 1, GGML_TYPE_Q8_0 = 8, GGML_TYPE_I32 = 26, GGML_TYPE_COUNT = 40 };
enum ggml_op { GGML_OP_NONE = 0, GGML_OP_ADD_ID = 3, GGML_OP_MUL = 7, GGML_OP_MUL_MAT = 29, GGML_OP_MUL_MAT_ID = 30,
               GGML_OP_ARGSORT = 68, GGML_OP_FLASH_ATTN_EXT = 73, GGML_OP_GLU = 94 };
enum ggml_glu_op { GGML_GLU_OP_SWIGLU = 2, GGML_GLU_OP_SWIGLU_OAI = 3 };
enum ggml_sort_order { GGML_SORT_ORDER_DESC = 1 };
enum ggml_status { GGML_STATUS_ALLOC_FAILED = -2, GGML_STATUS_SUCCESS = 0 };
enum ggml_log_level { GGML_LOG_LEVEL_ERROR = 4, GGML_LOG_LEVEL_CONT = 5 };
enum ggml_backend_buffer_usage { GGML_BACKEND_BUFFER_USAGE_WEIGHTS = 1, GGML_BACKEND_BUFFER_USAGE_COMPUTE = 2 };
enum ggml_backend_dev_type { GGML_BACKEND_DEVICE_TYPE_CPU = 0, GGML_BACKEND_DEVICE_TYPE_GPU = 1, GGML_BACKEND_DEVICE_TYPE_IGPU = 2 };
enum llama_token_attr { LLAMA_TOKEN_ATTR_UNKNOWN = 1, LLAMA_TOKEN_ATTR_CONTROL = 8, LLAMA_TOKEN_ATTR_USER_DEFINED = 16, LLAMA_TOKEN_ATTR_SINGLE_WORD = 512 };

struct ggml_backend_buffer;
struct ggml_backend_buffer_type;
struct ggml_backend_device;
struct ggml_backend_reg;
struct ggml_threadpool;
struct llama_model;
struct llama_context;
struct llama_vocab;
struct llama_memory_i;
struct llama_sampler;

struct ggml_tensor {
    enum ggml_type type;
    struct ggml_backend_buffer *buffer;
    int64_t ne[4];
    size_t nb[4];
    enum ggml_op op;
    int32_t op_params[16];
    int32_t flags;
    struct ggml_tensor *src[10];
    struct ggml_tensor *view_src;
    size_t view_offs;
    void *data;
    char name[64];
    void *extra;
    char padding[8];
};

struct ggml_type_traits_cpu {
    void (*from_float)(const float *, void *, int64_t);
    void (*vec_dot)(int, float *, size_t, const void *, size_t, const void *, size_t, int);
    enum ggml_type vec_dot_type;
    int64_t nrows;
};

struct ggml_threadpool_params {
    bool cpumask[512];
    int n_threads;
    int prio;
    uint32_t poll;
    bool strict_cpu;
    bool paused;
};

struct llama_model_tensor_buft_override {
    const char *pattern;
    struct ggml_backend_buffer_type *buft;
};

struct llama_model_params {
    struct ggml_backend_device **devices;
    const struct llama_model_tensor_buft_override *tensor_buft_overrides;
    int32_t n_gpu_layers;
    int split_mode;
    int32_t main_gpu;
    const float *tensor_split;
    bool (*progress_callback)(float, void *);
    void *progress_callback_user_data;
    const void *kv_overrides;
    bool vocab_only;
    bool use_mmap;
    bool use_mlock;
    bool check_tensors;
    bool use_extra_bufts;
    bool no_host;
    bool no_alloc;
};

struct llama_context_params {
    uint32_t n_ctx;
    uint32_t n_batch;
    uint32_t n_ubatch;
    uint32_t n_seq_max;
    int32_t n_threads;
    int32_t n_threads_batch;
    int rope_scaling_type;
    int pooling_type;
    int attention_type;
    int flash_attn_type;
    float rope_freq_base;
    float rope_freq_scale;
    float yarn_ext_factor;
    float yarn_attn_factor;
    float yarn_beta_fast;
    float yarn_beta_slow;
    uint32_t yarn_orig_ctx;
    float defrag_thold;
    bool (*cb_eval)(struct ggml_tensor *, bool, void *);
    void *cb_eval_user_data;
    enum ggml_type type_k;
    enum ggml_type type_v;
    bool (*abort_callback)(void *);
    void *abort_callback_data;
    bool embeddings;
    bool offload_kqv;
    bool no_perf;
    bool op_offload;
    bool swa_full;
    bool kv_unified;
};

struct llama_batch {
    int32_t n_tokens;
    int32_t *token;
    float *embd;
    int32_t *pos;
    int32_t *n_seq_id;
    int32_t **seq_id;
    int8_t *logits;
};

struct llama_token_data {
    int32_t id;
    float logit;
    float p;
};

struct llama_token_data_array {
    struct llama_token_data *data;
    size_t size;
    int64_t selected;
    bool sorted;
};

void ggml_backend_buffer_clear(struct ggml_backend_buffer *, uint8_t);
void ggml_backend_buffer_free(struct ggml_backend_buffer *);
void *ggml_backend_buffer_get_base(struct ggml_backend_buffer *);
size_t ggml_backend_buffer_get_size(struct ggml_backend_buffer *);
struct ggml_backend_buffer_type *ggml_backend_buffer_get_type(struct ggml_backend_buffer *);
enum ggml_backend_buffer_usage ggml_backend_buffer_get_usage(struct ggml_backend_buffer *);
enum ggml_status ggml_backend_buffer_init_tensor(struct ggml_backend_buffer *, struct ggml_tensor *);
void ggml_backend_buffer_set_usage(struct ggml_backend_buffer *, enum ggml_backend_buffer_usage);
struct ggml_backend_buffer *ggml_backend_buft_alloc_buffer(struct ggml_backend_buffer_type *, size_t);
size_t ggml_backend_buft_get_alignment(struct ggml_backend_buffer_type *);
size_t ggml_backend_buft_get_alloc_size(struct ggml_backend_buffer_type *, const struct ggml_tensor *);
struct ggml_backend_device *ggml_backend_buft_get_device(struct ggml_backend_buffer_type *);
size_t ggml_backend_buft_get_max_size(struct ggml_backend_buffer_type *);
bool ggml_backend_buft_is_host(struct ggml_backend_buffer_type *);
const char *ggml_backend_buft_name(struct ggml_backend_buffer_type *);
struct ggml_backend_buffer *ggml_backend_cpu_buffer_from_ptr(void *, size_t);
struct ggml_backend_buffer_type *ggml_backend_cpu_buffer_type(void);
struct ggml_backend_reg *ggml_backend_dev_backend_reg(struct ggml_backend_device *);
struct ggml_backend_buffer *ggml_backend_dev_buffer_from_host_ptr(struct ggml_backend_device *, void *, size_t, size_t);
struct ggml_backend_buffer_type *ggml_backend_dev_buffer_type(struct ggml_backend_device *);
size_t ggml_backend_dev_count(void);
const char *ggml_backend_dev_description(struct ggml_backend_device *);
struct ggml_backend_device *ggml_backend_dev_get(size_t);
void ggml_backend_dev_memory(struct ggml_backend_device *, size_t *, size_t *);
const char *ggml_backend_dev_name(struct ggml_backend_device *);
bool ggml_backend_dev_supports_op(struct ggml_backend_device *, const struct ggml_tensor *);
enum ggml_backend_dev_type ggml_backend_dev_type(struct ggml_backend_device *);
struct ggml_backend_reg *ggml_backend_load(const char *);
struct ggml_backend_reg *ggml_backend_reg_by_name(const char *);
size_t ggml_backend_reg_dev_count(struct ggml_backend_reg *);
struct ggml_backend_device *ggml_backend_reg_dev_get(struct ggml_backend_reg *, size_t);
void *ggml_backend_reg_get_proc_address(struct ggml_backend_reg *, const char *);
const char *ggml_backend_reg_name(struct ggml_backend_reg *);
enum ggml_status ggml_backend_tensor_alloc(struct ggml_backend_buffer *, struct ggml_tensor *, void *);
void ggml_backend_tensor_get(const struct ggml_tensor *, void *, size_t, size_t);
void ggml_backend_tensor_set(struct ggml_tensor *, const void *, size_t, size_t);
void ggml_backend_unload(struct ggml_backend_reg *);
int ggml_cpu_has_avx2(void);
int ggml_cpu_has_dotprod(void);
const struct ggml_type_traits_cpu *ggml_get_type_traits_cpu(enum ggml_type);
bool ggml_is_contiguous(const struct ggml_tensor *);
size_t ggml_nbytes(const struct ggml_tensor *);
size_t ggml_row_size(enum ggml_type, int64_t);
void ggml_threadpool_free(struct ggml_threadpool *);
struct ggml_threadpool *ggml_threadpool_new(struct ggml_threadpool_params *);
struct ggml_threadpool_params ggml_threadpool_params_default(int);
typedef void (*ggml_abort_callback_t)(const char *);
ggml_abort_callback_t ggml_set_abort_callback(ggml_abort_callback_t);

void llama_attach_threadpool(struct llama_context *, struct ggml_threadpool *, struct ggml_threadpool *);
void llama_backend_init(void);
void llama_batch_free(struct llama_batch);
struct llama_batch llama_batch_init(int32_t, int32_t, int32_t);
struct llama_context_params llama_context_default_params(void);
int32_t llama_decode(struct llama_context *, struct llama_batch);
void llama_free(struct llama_context *);
float *llama_get_embeddings_ith(struct llama_context *, int32_t);
float *llama_get_logits_ith(struct llama_context *, int32_t);
struct llama_memory_i *llama_get_memory(const struct llama_context *);
struct llama_context *llama_init_from_model(struct llama_model *, struct llama_context_params);
void llama_log_set(void (*)(enum ggml_log_level, const char *, void *), void *);
void llama_memory_seq_cp(struct llama_memory_i *, int32_t, int32_t, int32_t, int32_t);
int32_t llama_memory_seq_pos_max(struct llama_memory_i *, int32_t);
bool llama_memory_seq_rm(struct llama_memory_i *, int32_t, int32_t, int32_t);
struct llama_model_params llama_model_default_params(void);
void llama_model_free(struct llama_model *);
const struct llama_vocab *llama_model_get_vocab(const struct llama_model *);
bool llama_model_has_encoder(const struct llama_model *);
bool llama_model_is_diffusion(const struct llama_model *);
bool llama_model_is_hybrid(const struct llama_model *);
bool llama_model_is_recurrent(const struct llama_model *);
struct llama_model *llama_model_load_from_splits(const char **, size_t, struct llama_model_params);
int32_t llama_model_n_embd(const struct llama_model *);
int32_t llama_model_n_swa(const struct llama_model *);
void llama_sampler_accept(struct llama_sampler *, int32_t);
void llama_sampler_apply(struct llama_sampler *, struct llama_token_data_array *);
void llama_sampler_free(struct llama_sampler *);
struct llama_sampler *llama_sampler_init_grammar(const struct llama_vocab *, const char *, const char *);
void llama_set_embeddings(struct llama_context *, bool);
size_t llama_state_seq_get_data_ext(struct llama_context *, uint8_t *, size_t, int32_t, uint32_t);
size_t llama_state_seq_get_size_ext(struct llama_context *, int32_t, uint32_t);
size_t llama_state_seq_set_data_ext(struct llama_context *, const uint8_t *, size_t, int32_t, uint32_t);
int32_t llama_token_to_piece(const struct llama_vocab *, int32_t, char *, int32_t, int32_t, bool);
int32_t llama_tokenize(const struct llama_vocab *, const char *, int32_t, int32_t *, int32_t, bool, bool);
int32_t llama_vocab_bos(const struct llama_vocab *);
int32_t llama_vocab_eos(const struct llama_vocab *);
bool llama_vocab_get_add_bos(const struct llama_vocab *);
enum llama_token_attr llama_vocab_get_attr(const struct llama_vocab *, int32_t);
bool llama_vocab_is_eog(const struct llama_vocab *, int32_t);
int32_t llama_vocab_n_tokens(const struct llama_vocab *);

#ifdef __cplusplus
}
#endif
#endif

// What follows is private to ggml's CPU back end, so no installed header has it.
#ifdef __cplusplus
#include <vector>

struct ggml_compute_params {
    int ith;
    int nth;
    size_t wsize;
    void *wdata;
    struct ggml_threadpool *threadpool;
};

extern "C" {
void ggml_barrier(struct ggml_threadpool *);
void ggml_vec_swiglu_f32(int, float *, const float *, const float *);
double ggml_vec_soft_max_f32(int, float *, const float *, float);
}

// The CPU back end offers every operation to its extra buffer types before computing it itself.
namespace ggml::cpu {
class tensor_traits {
  public:
    virtual ~tensor_traits();
    virtual bool work_size(int threads, const ggml_tensor *op, size_t &size) = 0;
    virtual bool compute_forward(ggml_compute_params *params, ggml_tensor *op) = 0;
};

class extra_buffer_type {
  public:
    virtual ~extra_buffer_type();
    virtual bool supports_op(ggml_backend_device *device, const ggml_tensor *op) = 0;
    virtual tensor_traits *get_tensor_traits(const ggml_tensor *op) = 0;
};
}

std::vector<ggml_backend_buffer_type *> &ggml_backend_cpu_get_extra_buffer_types();
#endif
