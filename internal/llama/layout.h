// Where things are in ggml's private structs. They change between versions and no installed header has them,
// so they are found at start, by watching which word each public function uses.
#pragma once

#include "abi.h"

#include <cstring>

namespace sluice {

// Each field is an index in pointer-sized words.
struct Layout {
    static constexpr int most_words = 32;
    int type_name, type_alloc, type_alignment, type_alloc_size, type_is_host, type_context;
    int buffer_free, buffer_init_tensor, buffer_clear, buffer_type;
    int device_memory;

    bool find();
};
extern Layout layout;

// Replaces one word of a struct, and returns what it was.
template <typename T> T *set_word(void *object, int index, T *value) {
    T *old;
    char *word = static_cast<char *>(object) + index * sizeof value;
    memcpy(&old, word, sizeof old);
    memcpy(word, &value, sizeof value);
    return old;
}

}
