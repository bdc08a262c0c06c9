#define RVS_ISA avx2
#define RVS_AVX2
#include "isa/kernel_table.h"
