#include "layout.h"

#include <algorithm>
#include <array>
#include <utility>

namespace sluice {

Layout layout;

namespace {

int last_called;

// Stands in for any function, whatever it takes and whichever number or pointer it returns.
template <int Index> uintptr_t probe() {
    last_called = Index;
    return 0;
}

using Words = std::array<uintptr_t (*)(), Layout::most_words>;

template <int... Indexes> Words make_probes(std::integer_sequence<int, Indexes...>) { return {probe<Indexes>...}; }

template <typename Call> int word_used_by(Call call) {
    last_called = -1;
    call();
    return last_called;
}

// A buffer type is its functions, its device and its context.
bool find_in_type(Layout &l, Words words) {
    auto *type = reinterpret_cast<ggml_backend_buffer_type *>(words.data());
    auto device = std::find(words.begin(), words.end(), reinterpret_cast<Words::value_type>(ggml_backend_buft_get_device(type)));
    l.type_context = device - words.begin() + 1;
    if (l.type_context + 2 >= Layout::most_words) {
        return false;
    }
    std::fill(device, words.end(), nullptr);
    const ggml_tensor empty = {};
    l.type_name = word_used_by([&] { ggml_backend_buft_name(type); });
    l.type_alloc = word_used_by([&] { ggml_backend_buft_alloc_buffer(type, 1); });
    l.type_alignment = word_used_by([&] { ggml_backend_buft_get_alignment(type); });
    l.type_alloc_size = word_used_by([&] { ggml_backend_buft_get_alloc_size(type, &empty); });
    l.type_is_host = word_used_by([&] { ggml_backend_buft_is_host(type); });
    return std::min({l.type_name, l.type_alloc, l.type_alignment, l.type_alloc_size, l.type_is_host}) >= 0;
}

// A buffer is its functions, and then its type.
bool find_in_buffer(Layout &l, const Words &probes) {
    alignas(64) static char memory[64];
    ggml_backend_buffer *buffer = ggml_backend_cpu_buffer_from_ptr(memory, sizeof memory);
    const void *type = ggml_backend_buffer_get_type(buffer);
    for (l.buffer_type = 0; memcmp(reinterpret_cast<void **>(buffer) + l.buffer_type, &type, sizeof type) != 0; l.buffer_type++) {
        if (l.buffer_type == Layout::most_words - 1) {
            return false;
        }
        set_word(buffer, l.buffer_type, probes[l.buffer_type]);
    }
    ggml_tensor empty = {};
    l.buffer_init_tensor = word_used_by([&] { ggml_backend_buffer_init_tensor(buffer, &empty); });
    l.buffer_clear = word_used_by([&] { ggml_backend_buffer_clear(buffer, 0); });
    l.buffer_free = word_used_by([&] { ggml_backend_buffer_free(buffer); });
    return std::min({l.buffer_init_tensor, l.buffer_clear, l.buffer_free}) >= 0;
}

}

bool Layout::find() {
    Words probes = make_probes(std::make_integer_sequence<int, most_words>());
    size_t free, total;
    device_memory = word_used_by([&] { ggml_backend_dev_memory(reinterpret_cast<ggml_backend_device *>(probes.data()), &free, &total); });
    return device_memory >= 0 && find_in_type(*this, probes) && find_in_buffer(*this, probes);
}

}
