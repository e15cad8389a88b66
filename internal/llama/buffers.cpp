// Where llama.cpp's memory comes from. Weights get huge pages, state and scratch take memory only
// where they are written, and expert tensors get none.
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
void (*upstream_free)(ggml_backend_buffer *);

void free_buffer(ggml_backend_buffer *buffer) {
    if (Runtime *runtime = entered()) {
        auto &all = runtime->buffers;
        all.erase(std::remove(all.begin(), all.end(), buffer), all.end());
    }
    munmap(buffer->context, buffer->size);
    upstream_free(buffer);
}

void clear_buffer(ggml_backend_buffer *buffer, uint8_t value) {
    if (value == 0) {
        release_pages(buffer->context, buffer->size);
    } else {
        memset(buffer->context, value, buffer->size);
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
    buffer->buft = type;
    buffer->iface.free_buffer = free_buffer;
    buffer->iface.clear = clear_buffer;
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
        buffer->iface.init_tensor = measure_state;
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
        buffer->iface.init_tensor = hide_experts;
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
    alignas(alignment) static char probe[alignment];
    ggml_backend_buffer *buffer = ggml_backend_cpu_buffer_from_ptr(probe, sizeof probe);
    upstream_free = buffer->iface.free_buffer;
    upstream_free(buffer);
    upstream_alloc = ggml_backend_cpu_buffer_type()->iface.alloc_buffer;
    ggml_backend_cpu_buffer_type()->iface.alloc_buffer = alloc_cpu;
}

ggml_backend_buffer_type *expert_buffer_type() {
    static ggml_backend_buffer_type type = [] {
        ggml_backend_buffer_type t = {};
        t.iface.get_name = [](ggml_backend_buffer_type *) { return "Sluice"; };
        t.iface.alloc_buffer = alloc_experts;
        t.iface.get_alignment = [](ggml_backend_buffer_type *) { return alignment; };
        t.iface.get_alloc_size = [](ggml_backend_buffer_type *, const ggml_tensor *) { return alignment; };
        t.iface.is_host = [](ggml_backend_buffer_type *) { return true; };
        return t;
    }();
    return &type;
}

}
