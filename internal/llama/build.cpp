#include "build.h"

#ifdef SLUICE_LIBLLAMA
#include <dlfcn.h>

ggml::cpu::tensor_traits::~tensor_traits() {}
ggml::cpu::extra_buffer_type::~extra_buffer_type() {}
#else
// ggml asks for this when it is compiled for a CPU with AMX, but Ollama's module never compiles the answer.
ggml_backend_buffer_type *ggml_backend_amx_buffer_type() { return nullptr; }
#endif

namespace sluice {

Cpu cpu;

#ifndef SLUICE_LIBLLAMA

bool start_llama() {
    llama_backend_init();
    cpu = {ggml_barrier,         ggml_vec_swiglu_f32, ggml_vec_soft_max_f32, ggml_get_type_traits_cpu, ggml_threadpool_new,
           ggml_threadpool_free, ggml_cpu_has_avx2,   ggml_cpu_has_dotprod,  ggml_backend_cpu_get_extra_buffer_types};
    return true;
}

#else

bool start_llama() {
    if (!ggml_backend_reg_by_name("CPU")) {
        ggml_backend_load_all();
    }
    llama_backend_init();
    ggml_backend_reg *backend = ggml_backend_reg_by_name("CPU");
    Dl_info info;
    if (!backend || !dladdr(ggml_backend_reg_get_proc_address(backend, "ggml_threadpool_new"), &info)) {
        return false;
    }
    void *library = dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    auto find = [&](auto *&function, const char *name) {
        return (function = reinterpret_cast<decltype(+function)>(dlsym(library, name))) != nullptr;
    };
    return library && find(cpu.barrier, "ggml_barrier") && find(cpu.swiglu, "ggml_vec_swiglu_f32") &&
           find(cpu.exp_sum, "ggml_vec_soft_max_f32") && find(cpu.type_traits, "ggml_get_type_traits_cpu") &&
           find(cpu.threadpool_new, "ggml_threadpool_new") && find(cpu.threadpool_free, "ggml_threadpool_free") &&
           find(cpu.has_avx2, "ggml_cpu_has_avx2") && find(cpu.has_dotprod, "ggml_cpu_has_dotprod") &&
           find(cpu.extra_buffer_types, "_Z39ggml_backend_cpu_get_extra_buffer_typesv");
}

#endif

namespace {

// Later versions replaced use_mmap by load_mode, in which 0 is reading and 1 is mapping.
template <typename Params> auto set_mmap(Params &params, bool mmap, int) -> decltype(void(params.use_mmap)) { params.use_mmap = mmap; }
template <typename Params> void set_mmap(Params &params, bool mmap, long) { params.load_mode = decltype(params.load_mode)(mmap); }

}

void choose_mmap(llama_model_params &params, bool mmap) { set_mmap(params, mmap, 0); }

}
