// Experts on any ggml device, through its public interface alone. Each expert tensor points at a bank of slots.
// The graph stops once a layer has chosen, and its products then read slot numbers in place of the choices.
#pragma once

#include "runtime.h"

#include <unordered_map>

namespace sluice {

class DevicePool {
  public:
    DevicePool(Runtime &runtime, ggml_backend_device *device) : runtime(runtime), device(device) {}
    DevicePool(const DevicePool &) = delete;
    ~DevicePool();

    bool reserve(int64_t lookups);
    bool place(const ExpertTensor &, const sluice_bank &, size_t offset);
    void upload(int layer, int part, int64_t slot, const void *expert);
    bool pin(void *memory, size_t bytes);

    // The scheduler asks about each node before computing it, and calls stop after one that was wanted.
    // If stop returns false, the rest is skipped.
    bool wants_stop(ggml_tensor *node);
    bool stop();

  private:
    struct Layer {
        int index = 0;
        int64_t experts = 0;
        ggml_tensor *parts[SLUICE_MAX_PARTS] = {};
        // The choices as each part's product had them. A graph is reused as it was left, so they may have to go back.
        ggml_tensor *choices[SLUICE_MAX_PARTS] = {};
        ggml_tensor slots = {};
    };

    struct Part {
        Layer *layer;
        int part;
    };

    ggml_backend_buffer *keep(ggml_backend_buffer *);
    bool allocate(ggml_tensor &);
    void redirect(ggml_tensor *product, Part);
    void guess(const Layer &, int64_t tokens);
    bool abandoned() const { return runtime.failed || runtime.closing; }
    void *function(const char *name) const;

    Runtime &runtime;
    ggml_backend_device *device;
    std::vector<ggml_backend_buffer *> buffers;
    std::vector<void *> pinned;
    // By bank and part, the tensor that holds all its slots.
    std::map<std::pair<int, int>, ggml_tensor> banks;
    // By the model's own numbering.
    std::map<int, Layer> layers;
    std::vector<Layer *> by_index;
    std::unordered_map<const ggml_tensor *, Part> parts;

    ggml_tensor slot_numbers = {};
    // The layer that has chosen last, its choices, and whether the graph stops for them.
    Layer *current = nullptr;
    ggml_tensor *chosen = nullptr;
    bool stopping = false;
    std::vector<int32_t> strided, ids;
    std::vector<float> input, scores;
};

}
