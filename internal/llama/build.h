// All that differs, in C++, between the bundled llama.cpp and an installed one.
#pragma once

#include "abi.h"

namespace sluice {

// Functions of ggml's CPU back end. An installed one may be a module, which cannot be linked against.
struct Cpu {
    decltype(&ggml_barrier) barrier;
    decltype(&ggml_vec_swiglu_f32) swiglu;
    decltype(&ggml_vec_soft_max_f32) exp_sum;
    decltype(&ggml_get_type_traits_cpu) type_traits;
    decltype(&ggml_threadpool_new) threadpool_new;
    decltype(&ggml_threadpool_free) threadpool_free;
    decltype(&ggml_cpu_has_avx2) has_avx2;
    decltype(&ggml_cpu_has_dotprod) has_dotprod;
    decltype(&ggml_backend_cpu_get_extra_buffer_types) extra_buffer_types;
};
extern Cpu cpu;

// Starts llama.cpp and fills in cpu. It returns false if a function is missing.
bool start_llama();

void choose_mmap(llama_model_params &, bool mmap);

}
