// The life of a runtime, and the calls into llama.cpp that may throw.
#include "experts.h"

#include <cmath>
#include <exception>

using namespace sluice;

namespace {

template <typename Result, typename Call> Result guarded(Result failure, Call call) {
    try {
        return call();
    } catch (const std::exception &e) {
        sluiceLog(GGML_LOG_LEVEL_ERROR, const_cast<char *>(e.what()));
        return failure;
    }
}

// How long ggml's threads spin for the next graph, in units of about 2 ms: past sampling, but not far into idleness.
constexpr uint32_t spin_level = 3;

}

sluice_runtime::sluice_runtime() : experts(std::make_unique<Experts>(*this)) {}
sluice_runtime::~sluice_runtime() = default;

void sluice_init(void) {
    llama_log_set([](ggml_log_level level, const char *text, void *) { sluiceLog(level, const_cast<char *>(text)); }, nullptr);
    llama_backend_init();
    install_buffers();
    install_operations();
}

sluice_runtime *sluice_new(uintptr_t handle, bool plain, bool kernels) {
    auto *runtime = new Runtime;
    runtime->handle = handle;
    runtime->plain = plain;
    runtime->kernels = kernels;
    return runtime;
}

void sluice_add_expert_tensor(Runtime *runtime, const char *name, int layer, int part) {
    runtime->expert_tensors[name] = {layer, part};
    runtime->experts->add_layer(layer);
}

llama_model *sluice_load(Runtime *runtime, const char **paths, size_t count) {
    Entered scope(runtime);
    static ggml_backend_device *no_devices[] = {nullptr};
    static const llama_model_tensor_buft_override overrides[] = {
        {"^blk\\.[0-9]+\\.ffn_(gate|up|down|gate_up)_exps\\.weight$", expert_buffer_type()}, {}};
    llama_model_params params = llama_model_default_params();
    params.devices = no_devices;
    params.n_gpu_layers = 0;
    params.progress_callback = [](float, void *) { return true; };
    params.use_mmap = runtime->plain;
    params.use_extra_bufts = false;
    params.tensor_buft_overrides = runtime->expert_tensors.empty() ? nullptr : overrides;
    runtime->model = guarded<llama_model *>(nullptr, [&] { return llama_model_load_from_splits(paths, count, params); });
    for (auto &[name, hidden] : runtime->expert_tensors) {
        if (runtime->model && hidden.tensor) {
            hidden.tensor->ne[2] = hidden.experts;
        }
    }
    return runtime->model;
}

bool sluice_set_lookahead(Runtime *runtime, int layer, const float *router, int64_t experts, int64_t width) {
    return guarded(false, [&] { return runtime->experts->set_lookahead(layer, router, experts, width); });
}

llama_context *sluice_start(Runtime *runtime, llama_context_params params) {
    Entered scope(runtime);
    return guarded<llama_context *>(nullptr, [&] {
        runtime->threads = params.n_threads;
        runtime->cells = params.n_ctx;
        runtime->workers = std::make_unique<Worker[]>(runtime->threads);
        for (int thread = 0; thread < runtime->threads; thread++) {
            runtime->workers[thread].scratch.reserve(SLUICE_SCRATCH_BYTES);
        }
        params.abort_callback_data = runtime;
        params.abort_callback = [](void *data) {
            auto *self = static_cast<Runtime *>(data);
            return self->failed || self->closing.load(std::memory_order_relaxed);
        };
        runtime->context = llama_init_from_model(runtime->model, params);
        if (runtime->context) {
            ggml_threadpool_params pool = ggml_threadpool_params_default(runtime->threads);
            pool.poll = spin_level;
            runtime->threadpool = ggml_threadpool_new(&pool);
            register_threads(runtime);
            llama_attach_threadpool(runtime->context, runtime->threadpool, runtime->threadpool);
        }
        return runtime->context;
    });
}

void sluice_free(Runtime *runtime) {
    {
        Entered scope(runtime);
        llama_free(runtime->context);
        forget_threads(runtime);
        ggml_threadpool_free(runtime->threadpool);
        llama_model_free(runtime->model);
    }
    delete runtime;
}

struct sluice_state_size sluice_state_size(Runtime *runtime) { return runtime->state_size; }

int32_t sluice_decode(Runtime *runtime, llama_batch batch, bool embeddings) {
    Entered scope(runtime);
    runtime->failed = false;
    llama_set_embeddings(runtime->context, embeddings);
    return guarded(-3, [&] { return llama_decode(runtime->context, batch); });
}

void sluice_abort(Runtime *runtime) { runtime->closing = true; }

void sluice_release_scratch(Runtime *runtime) {
    for (ggml_backend_buffer *buffer : runtime->buffers) {
        if (buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
            release_pages(buffer->context, buffer->size);
        }
    }
    runtime->inputs.release();
    runtime->experts->release();
}

int32_t sluice_tokenize(const llama_vocab *vocab, const char *text, int32_t length, int32_t *tokens, int32_t room, bool control) {
    return guarded(INT32_MIN, [&] { return llama_tokenize(vocab, text, length, tokens, room, false, control); });
}

int32_t sluice_piece(const llama_vocab *vocab, int32_t token, char *text, int32_t room) {
    return guarded(INT32_MIN, [&] { return llama_token_to_piece(vocab, token, text, room, 0, true); });
}

llama_sampler *sluice_grammar_new(const llama_vocab *vocab, const char *gbnf) {
    return guarded<llama_sampler *>(nullptr, [&] { return llama_sampler_init_grammar(vocab, gbnf, "root"); });
}

size_t sluice_grammar_filter(llama_sampler *grammar, int32_t *tokens, size_t count) {
    return guarded<size_t>(0, [&] {
        std::vector<llama_token_data> data(count);
        for (size_t i = 0; i < count; i++) {
            data[i] = {tokens[i], 0, 0};
        }
        llama_token_data_array array = {data.data(), count, -1, false};
        llama_sampler_apply(grammar, &array);
        size_t allowed = 0;
        for (const llama_token_data &token : data) {
            if (!std::isinf(token.logit)) {
                tokens[allowed++] = token.id;
            }
        }
        return allowed;
    });
}

bool sluice_grammar_accept(llama_sampler *grammar, int32_t token) {
    return guarded(false, [&] {
        llama_sampler_accept(grammar, token);
        return true;
    });
}
