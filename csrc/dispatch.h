// Looks up a kernel by its name and instruction set.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "kernels.h"

namespace rvs {

// Returns the tables of the instruction sets that this CPU supports, fastest first.
const std::vector<const KernelTable*>& get_supported_tables();

// Returns `callback(function)` for the named kernel. Throws std::invalid_argument if there is none.
bool dispatch_kernel(const std::string& kernel, const std::string& isa, auto callback) {
  for (const KernelTable* table : get_supported_tables()) {
    if (isa != table->name) continue;
    if (kernel == "langevin") return callback(table->langevin);
    if (kernel == "infonce") return callback(table->infonce);
    if (kernel == "matmul") return callback(table->matmul);
    if (kernel == "mixture") return callback(table->mixture);
    if (kernel == "mixture_mode") return callback(table->mixture_mode);
    if (kernel == "histogram") return callback(table->histogram);
    if (kernel == "mean_shift") return callback(table->mean_shift);
    if (kernel == "sum_squares") return callback(table->sum_squares);
    if (kernel == "adam") return callback(table->adam);
  }
  throw std::invalid_argument("This CPU has no " + isa + " kernel named " + kernel + ".");
}

}  // namespace rvs
