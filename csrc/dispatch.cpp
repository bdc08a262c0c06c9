#include "dispatch.h"

namespace rvs {

namespace avx512 { extern const KernelTable kernels; }
namespace avx2 { extern const KernelTable kernels; }
namespace neon { extern const KernelTable kernels; }
namespace portable { extern const KernelTable kernels; }

const std::vector<const KernelTable*>& get_supported_tables() {
  static const auto tables = [] {
    std::vector<const KernelTable*> supported;
#if defined(__x86_64__)
#define RVS_CPU_SUPPORTS(feature) __builtin_cpu_supports(feature)
    if (RVS_CPU_SUPPORTS("avx2") && RVS_CPU_SUPPORTS("fma") && RVS_CPU_SUPPORTS("bmi") &&
        RVS_CPU_SUPPORTS("bmi2")) {
      if (RVS_CPU_SUPPORTS("avx512f") && RVS_CPU_SUPPORTS("avx512dq") &&
          RVS_CPU_SUPPORTS("avx512bw") && RVS_CPU_SUPPORTS("avx512vl"))
        supported.push_back(&avx512::kernels);
      supported.push_back(&avx2::kernels);
    }
#elif defined(__aarch64__)
    supported.push_back(&neon::kernels);
#endif
    supported.push_back(&portable::kernels);
    return supported;
  }();
  return tables;
}

}  // namespace rvs
