#include "device_pool.h"
#include "experts.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace sluice {
namespace {

// llama.cpp names the node of a layer's choices thus, with the layer's number after it.
constexpr char choices_name[] = "ffn_moe_topk-";

void reshape(ggml_tensor &t, int64_t columns, int64_t rows) {
    t.ne[0] = columns;
    t.ne[1] = rows;
    t.ne[2] = t.ne[3] = 1;
    t.nb[0] = sizeof(int32_t);
    t.nb[1] = t.nb[0] * columns;
    t.nb[2] = t.nb[3] = t.nb[1] * rows;
}

// ggml would quietly give a product that the device refuses to the CPU, which knows nothing of slots.
bool multiplies(ggml_backend_device *device, ggml_tensor *experts) {
    ggml_tensor input = {}, ids = {}, product = {};
    input.type = product.type = GGML_TYPE_F32;
    ids.type = GGML_TYPE_I32;
    reshape(input, experts->ne[0], 1);
    reshape(ids, 1, 1);
    reshape(product, experts->ne[1], 1);
    product.op = GGML_OP_MUL_MAT_ID;
    product.src[0] = experts;
    product.src[1] = &input;
    product.src[2] = &ids;
    if (ggml_backend_dev_supports_op(device, &product)) {
        return true;
    }
    sluiceLog(GGML_LOG_LEVEL_ERROR, const_cast<char *>("it cannot multiply experts of this type; use --experts-on cpu"));
    return false;
}

}

DevicePool::~DevicePool() {
    for (void *memory : pinned) {
        reinterpret_cast<void (*)(void *)>(function("ggml_backend_unregister_host_buffer"))(memory);
    }
    std::for_each(buffers.begin(), buffers.end(), ggml_backend_buffer_free);
}

void *DevicePool::function(const char *name) const { return ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name); }

ggml_backend_buffer *DevicePool::keep(ggml_backend_buffer *buffer) {
    if (buffer) {
        buffers.push_back(buffer);
        ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    }
    return buffer;
}

// The memory is zeroed, because some kernels read past the end of an expert.
bool DevicePool::allocate(ggml_tensor &tensor) {
    ggml_backend_buffer_type *type = ggml_backend_dev_buffer_type(device);
    ggml_backend_buffer *buffer = keep(ggml_backend_buft_alloc_buffer(type, ggml_backend_buft_get_alloc_size(type, &tensor)));
    if (!buffer) {
        return false;
    }
    ggml_backend_buffer_clear(buffer, 0);
    return ggml_backend_tensor_alloc(buffer, &tensor, ggml_backend_buffer_get_base(buffer)) == GGML_STATUS_SUCCESS;
}

bool DevicePool::reserve(int64_t lookups) {
    slot_numbers.type = GGML_TYPE_I32;
    strcpy(slot_numbers.name, "sluice_slots");
    reshape(slot_numbers, lookups, 1);
    return allocate(slot_numbers);
}

bool DevicePool::place(const ExpertTensor &expert, const sluice_bank &bank, size_t offset) {
    ggml_tensor *tensor = expert.tensor;
    if (!tensor) {
        return true; // the model has no use for it
    }
    tensor->buffer = nullptr;
    tensor->data = tensor->extra = nullptr;
    tensor->ne[2] = bank.slots;
    tensor->nb[2] = bank.memory ? bank.slot_bytes : tensor->nb[2];
    tensor->nb[3] = tensor->nb[2] * bank.slots;

    // In host memory, the parts of an expert lie side by side in one buffer.
    auto [found, fresh] = banks.try_emplace({bank.id, bank.memory ? 0 : expert.part}, *tensor);
    ggml_tensor &all = found->second;
    if (fresh && bank.memory) {
        all.buffer = keep(ggml_backend_dev_buffer_from_host_ptr(device, bank.memory, tensor->nb[3], tensor->nb[3]));
        all.data = bank.memory;
    } else if (fresh && !allocate(all)) {
        return false;
    }
    tensor->buffer = all.buffer;
    tensor->data = static_cast<char *>(all.data) + (bank.memory ? offset : 0);
    tensor->extra = all.extra;

    Layer &layer = layers[atoi(tensor->name + strlen("blk."))];
    layer.index = expert.layer;
    layer.experts = expert.experts;
    layer.parts[expert.part] = tensor;
    layer.slots = slot_numbers;
    by_index.resize(std::max<size_t>(by_index.size(), expert.layer + 1));
    by_index[expert.layer] = &layer;
    parts[tensor] = {&layer, expert.part};
    return all.buffer && multiplies(device, tensor);
}

void DevicePool::upload(int layer, int part, int64_t slot, const void *expert) {
    if (size_t(layer) < by_index.size() && by_index[layer]) {
        ggml_tensor *tensor = by_index[layer]->parts[part];
        ggml_backend_tensor_set(tensor, expert, slot * tensor->nb[2], tensor->nb[2]);
    }
}

bool DevicePool::pin(void *memory, size_t bytes) {
    auto lock = reinterpret_cast<bool (*)(void *, size_t)>(function("ggml_backend_register_host_buffer"));
    if (!lock || !memory) {
        return lock;
    }
    if (!lock(memory, bytes)) {
        return false;
    }
    pinned.push_back(memory);
    return true;
}

bool DevicePool::wants_stop(ggml_tensor *node) {
    if (node->op == GGML_OP_MUL_MAT_ID) {
        if (auto found = parts.find(node->src[0]); found != parts.end()) {
            redirect(node, found->second);
        }
    } else if (!abandoned() && node->type == GGML_TYPE_I32 && strncmp(node->name, choices_name, sizeof choices_name - 1) == 0) {
        char *end;
        auto found = layers.find(strtol(node->name + sizeof choices_name - 1, &end, 10));
        if (*end == 0 && found != layers.end()) {
            current = &found->second;
            chosen = node;
            const int64_t lookups = node->ne[0] * node->ne[1];
            return stopping = lookups > 0 && !sluiceWhole(runtime.handle, current->index, lookups);
        }
    }
    return abandoned();
}

void DevicePool::redirect(ggml_tensor *product, Part part) {
    Layer &layer = *part.layer;
    if (product->src[2] != &layer.slots) {
        layer.choices[part.part] = product->src[2];
    }
    ggml_tensor *choices = layer.choices[part.part];
    if (!abandoned() && (current != &layer || !strstr(choices->name, choices_name))) {
        sluiceLog(GGML_LOG_LEVEL_ERROR, const_cast<char *>("this model chooses experts in a way that a device's pool cannot follow; use --experts-on cpu"));
        runtime.failed = true;
    }
    if (!stopping && !abandoned()) {
        product->src[2] = choices;
        return;
    }
    reshape(layer.slots, choices->ne[0], choices->ne[1]);
    product->src[2] = &layer.slots;
    if (abandoned()) {
        // The product is the last thing that is computed, from slots that at least exist.
        ids.resize(choices->ne[0] * choices->ne[1]);
        for (size_t i = 0; i < ids.size(); i++) {
            ids[i] = i % choices->ne[0];
        }
        ggml_backend_tensor_set(&slot_numbers, ids.data(), 0, ids.size() * sizeof(int32_t));
    }
}

bool DevicePool::stop() {
    if (abandoned()) {
        return false;
    }
    const int64_t used = chosen->ne[0], tokens = chosen->ne[1], stride = chosen->nb[1] / sizeof(int32_t);
    strided.resize(stride * tokens);
    ids.resize(used * tokens);
    ggml_backend_tensor_get(chosen, strided.data(), 0, ggml_nbytes(chosen));
    for (int64_t i = 0; i < used * tokens; i++) {
        ids[i] = std::clamp<int32_t>(strided[i / used * stride + i % used], 0, current->experts - 1);
    }
    if (sluiceRoute(runtime.handle, current->index, ids.data(), ids.size(), false) & SLUICE_WANTS_GUESS) {
        guess(*current, tokens);
    }
    if (sluiceSlots(runtime.handle, ids.data(), ids.size()) & SLUICE_FAILED) {
        runtime.failed = true;
        return false;
    }
    ggml_backend_tensor_set(&slot_numbers, ids.data(), 0, ids.size() * sizeof(int32_t));
    return true;
}

// The router's input is also that of the experts, and so still in memory.
void DevicePool::guess(const Layer &layer, int64_t tokens) {
    const ggml_tensor *router = chosen;
    while (router && router->op != GGML_OP_MUL_MAT) {
        router = router->src[0];
    }
    const ggml_tensor *x = router ? router->src[1] : nullptr;
    if (!x || x->type != GGML_TYPE_F32 || !ggml_is_contiguous(x) || x->ne[1] != tokens) {
        return;
    }
    input.resize(x->ne[0] * tokens);
    scores.resize(layer.experts * tokens);
    ggml_backend_tensor_get(x, input.data(), 0, input.size() * sizeof(float));
    if (runtime.experts->look_ahead(layer.index, input.data(), x->ne[0], tokens, scores.data())) {
        sluiceGuess(runtime.handle, scores.data(), scores.size());
    }
}

}
