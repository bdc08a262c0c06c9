// Prints the float32 multiply-adds per second that all threads sustain with operands in registers,
// followed by a checksum that prevents dead-code elimination.
#include <chrono>
#include <cstdio>

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vec = float __attribute__((vector_size(4 * kLanes)));

int main(int argc, char**) {
  constexpr int kAccumulators = 12, kIterations = 10'000'000;
  double fma_count = 0;
  float checksum = 0;
  const auto start_time = std::chrono::steady_clock::now();
#pragma omp parallel reduction(+ : fma_count, checksum)
  {
    const Vec factor = Vec{} + 0.5f / argc;  // Not a compile-time constant.
    Vec accumulators[kAccumulators];
    for (int i = 0; i < kAccumulators; ++i) accumulators[i] = factor * float(i);
    for (int iteration = 0; iteration < kIterations; ++iteration)
#pragma GCC unroll 12
      for (int i = 0; i < kAccumulators; ++i) accumulators[i] = accumulators[i] * factor + factor;
    for (int i = 0; i < kAccumulators; ++i)
      for (int lane = 0; lane < kLanes; ++lane) checksum += accumulators[i][lane];
    fma_count += double(kIterations) * kAccumulators * kLanes;
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_time;
  std::printf("%g %g\n", fma_count / elapsed.count(), checksum);
}
