// Where llama.cpp's memory comes from. Weights get huge pages, state and scratch take memory only
// where they are written, and expert tensors get none.
#include "layout.h"
#include "runtime.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <sys/mman.h>

namespace sluice {
namespace {

constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr size_t alignment = 64;

void advise([[maybe_unused]] void *data, [[maybe_unused]] size_t bytes, [[maybe_unused]] bool huge) {
#ifdef MADV_HUGEPAGE
    madvise(data, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

ggml_backend_buffer *(*upstream_alloc)(ggml_backend_buffer_type *, size_t);
std::atomic<void (*)(ggml_backend_buffer *)> upstream_free;

void free_buffer(ggml_backend_buffer *buffer) {
    if (Runtime *runtime = entered()) {
        auto &all = runtime->buffers;
        all.erase(std::remove(all.begin(), all.end(), buffer), all.end());
    }
    munmap(ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer));
    if (auto free = upstream_free.load()) {
        free(buffer);
    }
}

void clear_buffer(ggml_backend_buffer *buffer, uint8_t value) {
    if (value == 0) {
        release_pages(ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer));
    } else {
        memset(ggml_backend_buffer_get_base(buffer), value, ggml_backend_buffer_get_size(buffer));
    }
}

ggml_status measure_state(ggml_backend_buffer *, ggml_tensor *tensor) {
    Runtime *runtime = entered();
    if (runtime && !runtime->context && !tensor->view_src && strncmp(tensor->name, "cache_", 6) == 0) {
        if (tensor->ne[1] == runtime->cells) {
            runtime->state_size.per_token += tensor->nb[1];
        } else {
            runtime->state_size.fixed += ggml_nbytes(tensor);
        }
    }
    return GGML_STATUS_SUCCESS;
}

ggml_backend_buffer *mapped_buffer(ggml_backend_buffer_type *type, size_t bytes, bool huge) {
    void *data = map_pages(bytes, huge);
    if (!data) {
        return nullptr;
    }
    ggml_backend_buffer *buffer = ggml_backend_cpu_buffer_from_ptr(data, bytes);
    set_word(buffer, layout.buffer_type, type);
    upstream_free = set_word(buffer, layout.buffer_free, free_buffer);
    set_word(buffer, layout.buffer_clear, clear_buffer);
    return buffer;
}

ggml_backend_buffer *alloc_cpu(ggml_backend_buffer_type *type, size_t bytes) {
    Runtime *runtime = entered();
    if (!runtime) {
        return upstream_alloc(type, bytes);
    }
    bool weights = !runtime->model;
    ggml_backend_buffer *buffer = runtime->plain ? upstream_alloc(type, bytes) : mapped_buffer(type, bytes, weights);
    if (buffer && !weights) {
        set_word(buffer, layout.buffer_init_tensor, measure_state);
        if (!runtime->plain) {
            runtime->buffers.push_back(buffer);
        }
    }
    return buffer;
}

// An expert tensor looks empty until the model has loaded, so that the loader reads none of it.
ggml_status hide_experts(ggml_backend_buffer *, ggml_tensor *tensor) {
    auto &tensors = entered()->expert_tensors;
    auto found = tensors.find(tensor->name);
    if (found == tensors.end()) {
        return GGML_STATUS_ALLOC_FAILED;
    }
    found->second.tensor = tensor;
    found->second.experts = tensor->ne[2];
    tensor->extra = &found->second;
    tensor->ne[2] = 0;
    return GGML_STATUS_SUCCESS;
}

ggml_backend_buffer *alloc_experts(ggml_backend_buffer_type *type, size_t bytes) {
    ggml_backend_buffer *buffer = mapped_buffer(type, bytes, false);
    if (buffer) {
        set_word(buffer, layout.buffer_init_tensor, hide_experts);
    }
    return buffer;
}

}

void *map_pages(size_t bytes, bool huge) {
    void *data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, anonymous, -1, 0);
    if (data == MAP_FAILED) {
        return nullptr;
    }
    advise(data, bytes, huge);
    return data;
}

void release_pages(void *data, size_t bytes) {
    if (bytes == 0) {
        return;
    }
#ifdef __linux__
    madvise(data, bytes, MADV_DONTNEED);
#else
    mmap(data, bytes, PROT_READ | PROT_WRITE, anonymous | MAP_FIXED, -1, 0);
#endif
}

Arena::~Arena() {
    if (data) {
        munmap(data, size);
    }
}

void Arena::reserve(size_t bytes) {
    if (bytes <= size) {
        return;
    }
    void *larger = map_pages(bytes, false);
    if (!larger) {
        throw std::bad_alloc();
    }
    if (data) {
        munmap(data, size);
    }
    data = larger;
    size = bytes;
}

void install_buffers() {
    upstream_alloc = set_word(ggml_backend_cpu_buffer_type(), layout.type_alloc, alloc_cpu);
    ggml_backend_buffer_type *type = expert_buffer_type();
    set_word(type, layout.type_name, +[] { return "Sluice"; });
    set_word(type, layout.type_alloc, alloc_experts);
    set_word(type, layout.type_alignment, +[] { return alignment; });
    set_word(type, layout.type_alloc_size, +[] { return alignment; });
    set_word(type, layout.type_is_host, +[] { return true; });
}

ggml_backend_buffer_type *expert_buffer_type() {
    static void *words[Layout::most_words];
    return reinterpret_cast<ggml_backend_buffer_type *>(words);
}

}
