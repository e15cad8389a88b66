// Takes operations from ggml's CPU back end and gives them to the runtime whose threads are running.
#include "experts.h"
#include "layout.h"

#include <mutex>

namespace sluice {
namespace {

thread_local Runtime *current;
std::mutex pools_mutex;
std::map<ggml_threadpool *, Runtime *> pools;
std::atomic<uint64_t> pools_changed{0};

// With OpenMP a thread may serve several pools in its life, so it remembers only its last lookup.
Runtime *runtime_of(const ggml_compute_params *params) {
    thread_local ggml_threadpool *last_pool;
    thread_local uint64_t last_change;
    if (uint64_t change = pools_changed.load(std::memory_order_relaxed); params->ith > 0 && (last_pool != params->threadpool || last_change != change)) {
        std::lock_guard lock(pools_mutex);
        auto found = pools.find(params->threadpool);
        current = found == pools.end() ? nullptr : found->second;
        last_pool = params->threadpool;
        last_change = change;
    }
    return current && !current->plain ? current : nullptr;
}

class Operations : public ggml::cpu::extra_buffer_type, public ggml::cpu::tensor_traits {
    bool supports_op(ggml_backend_device *, const ggml_tensor *op) override {
        return op->op == GGML_OP_MUL_MAT_ID && op->src[1]->type == GGML_TYPE_F32;
    }

    tensor_traits *get_tensor_traits(const ggml_tensor *op) override {
        bool ours = op->op == GGML_OP_MUL_MAT || op->op == GGML_OP_MUL_MAT_ID || op->op == GGML_OP_FLASH_ATTN_EXT ||
                    op->op == GGML_OP_ARGSORT || op->op == GGML_OP_MUL || (op->extra && (op->op == GGML_OP_ADD_ID || op->op == GGML_OP_GLU));
        return ours ? this : nullptr;
    }

    bool work_size(int, const ggml_tensor *op, size_t &size) override {
        size = 0;
        if (!current || current->plain) {
            return false;
        }
        if (op->op == GGML_OP_FLASH_ATTN_EXT) {
            plan_attention(*current, op);
            return false; // ggml keeps its own room, for the shapes that it computes
        }
        return op->op == GGML_OP_MUL_MAT ? plan_dense(*current, op) : current->experts->plan(const_cast<ggml_tensor *>(op));
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *op) override {
        Runtime *runtime = runtime_of(params);
        if (!runtime) {
            return false;
        }
        switch (op->op) {
        case GGML_OP_MUL_MAT:
            return compute_dense(*runtime, params->ith, op);
        case GGML_OP_FLASH_ATTN_EXT:
            return compute_attention(*runtime, params->ith, op);
        case GGML_OP_ARGSORT:
            return runtime->kernels && compute_ranking(*params, op);
        case GGML_OP_MUL:
            return runtime->kernels && compute_weighting(*params, op);
        default:
            return runtime->experts->compute(params->ith, op);
        }
    }
};

}

Entered::Entered(Runtime *runtime) { current = runtime; }
Entered::~Entered() { current = nullptr; }
Runtime *entered() { return current; }

void install_operations() {
    set_word(expert_buffer_type(), layout.type_context, static_cast<ggml::cpu::extra_buffer_type *>(new Operations));
    cpu.extra_buffer_types().push_back(expert_buffer_type());
}

void register_threads(Runtime *runtime) {
    std::lock_guard lock(pools_mutex);
    pools[runtime->threadpool] = runtime;
    pools_changed++;
}

void forget_threads(Runtime *runtime) {
    std::lock_guard lock(pools_mutex);
    pools.erase(runtime->threadpool);
}

}

// A poll is a call into Go and a system call; this keeps it near 2% of one thread while reads are in flight.
constexpr std::chrono::microseconds poll_interval{50};

bool sluice_runtime::poll_due() {
    auto now = std::chrono::steady_clock::now();
    if (now - polled < poll_interval) {
        return false;
    }
    polled = now;
    return true;
}

void sluice_runtime::keep_reading() {
    if (reading && poll_due()) {
        answer(sluicePoll(handle));
    }
}

int sluice_runtime::answer(int bits) {
    reading = bits & SLUICE_READING;
    failed = failed || (bits & SLUICE_FAILED);
    return bits >> SLUICE_COUNT_SHIFT;
}
