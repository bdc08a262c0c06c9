// Instantiates every kernel for one instruction set, which the including file selects.
//
// Invariant  Each set has its own namespace, RVS_ISA, and the kernels use no standard containers.
//            Otherwise the linker could keep the AVX-512 copy of a function that all sets share.
#pragma once

#include "adam/adam.h"
#include "histogram/histogram.h"
#include "infonce/infonce.h"
#include "langevin/langevin.h"
#include "mean_shift/mean_shift.h"
#include "mixture/mixture.h"
#include "mixture/mixture_mode.h"
#include "mlp/matmul.h"

#define RVS_QUOTE(name) #name
#define RVS_NAME(name) RVS_QUOTE(name)

namespace rvs::RVS_ISA {
extern const KernelTable kernels{RVS_NAME(RVS_ISA), langevin,  infonce,    matmul,      mixture,
                                 mixture_mode,      histogram, mean_shift, sum_squares, adam};
}
