// A build for an instruction set without kernels reports none, so callers never reach the empty functions.
#include "kernels.h"
#include "simd.h"

#ifndef SLUICE_LANES

const char *sluice_kernel_isa(void) { return "none"; }
int sluice_input_format(int, int64_t) { return 0; }
bool sluice_attention_supported(int, int64_t, int64_t, int64_t) { return false; }

size_t sluice_input_bytes(int, int64_t) { return 0; }
void sluice_prepare_input(int, const float *, void *, int64_t) {}
void sluice_matmul(int, const void *, int64_t, int64_t, int64_t, const void *const *, float *const *, int64_t, void *) {}
void sluice_attend(const struct sluice_attention *, void *) {}
bool sluice_attention_has_runs(const struct sluice_attention *) { return false; }
int64_t sluice_attention_parts(const struct sluice_attention *, int64_t) { return 0; }
void sluice_attend_part(const struct sluice_attention *, int64_t, int64_t, float *, void *) {}
void sluice_join_parts(const struct sluice_attention *, int64_t, int64_t, int64_t, float *) {}

#endif
