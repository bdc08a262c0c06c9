#define RVS_ISA avx512
#define RVS_AVX512
#include "isa/kernel_table.h"
