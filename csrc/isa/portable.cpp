#define RVS_ISA portable
#define RVS_PORTABLE
#include "isa/kernel_table.h"
