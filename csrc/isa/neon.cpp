#define RVS_ISA neon
#define RVS_NEON
#include "isa/kernel_table.h"
