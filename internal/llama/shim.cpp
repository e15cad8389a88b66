// The life of a runtime, and the calls into llama.cpp that may throw.
#include "device_pool.h"
#include "experts.h"
#include "layout.h"

#include <cmath>
#include <dlfcn.h>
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

void log_line(ggml_log_level level, const char *text, void *) { sluiceLog(level, const_cast<char *>(text)); }
void aborting(const char *cause) { sluiceAborting(const_cast<char *>(cause)); }

// How long ggml's threads spin for the next graph, in units of about 2 ms: past sampling, but not far into idleness.
constexpr uint32_t spin_level = 3;

}

sluice_runtime::sluice_runtime() : experts(std::make_unique<Experts>(*this)) {}
sluice_runtime::~sluice_runtime() = default;

bool sluice_init(void) {
    llama_log_set(log_line, nullptr);
    ggml_set_abort_callback(aborting);
    if (!start_llama() || !layout.find()) {
        return false;
    }
    install_buffers();
    install_operations();
    return true;
}

bool sluice_load_module(const char *path) {
    // A module has a ggml of its own, which logs and aborts by itself unless it is told otherwise.
    if (void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
        if (auto set = reinterpret_cast<decltype(&llama_log_set)>(dlsym(module, "ggml_log_set"))) {
            set(log_line, nullptr);
        }
        if (auto set = reinterpret_cast<decltype(&ggml_set_abort_callback)>(dlsym(module, "ggml_set_abort_callback"))) {
            set(aborting);
        }
        // With too old a driver it loads, logs why, and offers no device.
        ggml_backend_reg *backend = ggml_backend_load(path);
        return backend && ggml_backend_reg_dev_count(backend) > 0;
    }
    // The log drops a line's first word, which here would be the missing library.
    log_line(GGML_LOG_LEVEL_ERROR, (std::string("dlopen: ") + dlerror()).c_str(), nullptr);
    return false;
}

bool sluice_vectorized(void) { return cpu.has_avx2() || cpu.has_dotprod(); }
double sluice_exp_sum(int count, float *weights, const float *logits, float top) { return cpu.exp_sum(count, weights, logits, top); }

sluice_runtime *sluice_new(uintptr_t handle, bool plain, bool kernels) {
    // BLAS would take large products from the kernels, and keep their weights in F32 outside the memory plan.
    if (ggml_backend_reg *blas = ggml_backend_reg_by_name("BLAS"); blas && !plain) {
        ggml_backend_unload(blas);
    }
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

llama_model *sluice_load(Runtime *runtime, const char **paths, size_t count, sluice_placement placement) {
    Entered scope(runtime);
    // The model keeps pointers into its parameters.
    runtime->placement = placement;
    llama_model_tensor_buft_override *next = runtime->overrides;
    if (placement.pooled) {
        *next++ = {placement.pooled, expert_buffer_type()};
    }
    if (placement.on_cpu) {
        *next++ = {placement.on_cpu, ggml_backend_cpu_buffer_type()};
    }
    llama_model_params params = llama_model_default_params();
    params.devices = runtime->placement.devices;
    params.tensor_split = runtime->placement.shares;
    params.n_gpu_layers = placement.layers;
    params.progress_callback = [](float, void *) { return true; };
    params.use_extra_bufts = false;
    params.tensor_buft_overrides = runtime->overrides;
    choose_mmap(params, runtime->plain);
    runtime->model = guarded<llama_model *>(nullptr, [&] { return llama_model_load_from_splits(paths, count, params); });
    for (auto &[name, hidden] : runtime->expert_tensors) {
        if (runtime->model && hidden.tensor) {
            hidden.tensor->ne[2] = hidden.experts;
        }
    }
    return runtime->model;
}

bool sluice_use_device(Runtime *runtime, ggml_backend_device *device, int64_t lookups) {
    return guarded(false, [&] {
        runtime->device_pool = std::make_unique<DevicePool>(*runtime, device);
        return runtime->device_pool->reserve(lookups);
    });
}

bool sluice_place(Runtime *runtime, const char *name, sluice_bank bank, size_t offset) {
    return guarded(false, [&] { return runtime->device_pool->place(runtime->expert_tensors.at(name), bank, offset); });
}

void sluice_upload(Runtime *runtime, int layer, int part, int64_t slot, const void *expert) {
    runtime->device_pool->upload(layer, part, slot, expert);
}

bool sluice_pin(Runtime *runtime, void *memory, size_t bytes) { return runtime->device_pool->pin(memory, bytes); }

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
        if (runtime->device_pool) {
            params.cb_eval_user_data = runtime->device_pool.get();
            params.cb_eval = [](ggml_tensor *node, bool asking, void *data) {
                auto *pool = static_cast<DevicePool *>(data);
                return asking ? pool->wants_stop(node) : pool->stop();
            };
        }
        runtime->context = llama_init_from_model(runtime->model, params);
        if (runtime->context) {
            ggml_threadpool_params pool = ggml_threadpool_params_default(runtime->threads);
            pool.poll = spin_level;
            runtime->threadpool = cpu.threadpool_new(&pool);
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
        cpu.threadpool_free(runtime->threadpool);
        llama_model_free(runtime->model);
    }
    delete runtime;
}

struct sluice_state_size sluice_state_size(Runtime *runtime) { return runtime->state_size; }

int32_t sluice_decode(Runtime *runtime, llama_batch batch, bool embeddings) {
    Entered scope(runtime);
    runtime->failed = false;
    llama_set_embeddings(runtime->context, embeddings);
    const int32_t code = guarded(-4, [&] { return llama_decode(runtime->context, batch); });
    if (code == -3 && runtime->placement.layers > 0) {
        aborting("a device failed to compute, and would fail from now on");
    }
    // A device's batch that was cut short at a stop looks finished to llama.cpp.
    return code != 0 ? code : runtime->closing ? 2 : runtime->failed ? -3 : 0;
}

void sluice_abort(Runtime *runtime) { runtime->closing = true; }

void sluice_release_scratch(Runtime *runtime) {
    for (ggml_backend_buffer *buffer : runtime->buffers) {
        if (ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
            release_pages(ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer));
        }
    }
    runtime->inputs.release();
    runtime->partials.release();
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
