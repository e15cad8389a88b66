#include "kernels.h"

const char *sluice_kernel_isa(void) { return "none"; }
int sluice_input_format(int, int64_t) { return 0; }
size_t sluice_input_bytes(int, int64_t) { return 0; }
void sluice_prepare_input(int, const float *, void *, int64_t) {}
void sluice_matmul(int, const void *, int64_t, int64_t, int64_t, const void *const *, float *const *, int64_t, void *) {}
bool sluice_attention_supported(int, int64_t, int64_t, int64_t) { return false; }
void sluice_attend(const struct sluice_attention *, void *) {}
