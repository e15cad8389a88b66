// llama.cpp's RPC back end, which only some builds have.
#include "layout.h"
#include "shim.h"

using namespace sluice;

namespace {

template <typename Function> Function *rpc_function(const char *name) {
    return reinterpret_cast<Function *>(ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("RPC"), name));
}

size_t offered;

}

ggml_backend_reg *sluice_connect(const char *endpoint) {
    return rpc_function<ggml_backend_reg *(const char *)>("ggml_backend_rpc_add_server")(endpoint);
}

void sluice_work(const char *endpoint, ggml_backend_device *device, size_t threads, size_t memory) {
    auto serve = rpc_function<void(const char *, const char *, size_t, size_t, ggml_backend_device **)>("ggml_backend_rpc_start_server");
    // A CPU would report all its RAM as free.
    offered = memory;
    set_word(device, layout.device_memory, +[](ggml_backend_device *, size_t *free, size_t *total) { *free = *total = offered; });
    serve(endpoint, nullptr, threads, 1, &device);
}
