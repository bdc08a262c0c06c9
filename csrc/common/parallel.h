// Dynamic scheduling of numbered tasks on OpenMP threads.
//
// Invariant  A task's result must not depend on the thread that runs it.
#pragma once

#include <new>

#include "common/simd.h"

namespace rvs::RVS_ISA {

class TaskQueue {
 public:
  explicit TaskQueue(Size count) : count_(count) {}

  bool try_pop(Size& task) {
    task = __atomic_fetch_add(&next_, 1, __ATOMIC_RELAXED);
    return task < count_;
  }

 private:
  const Size count_;
  Size next_ = 0;
};

// Runs `worker(tasks)` once per thread. A worker allocates its scratch buffers, then pops tasks
// until the queue is empty.
void run_parallel(Size count, int threads, auto worker) {
  TaskQueue tasks(count);
  if (count == 0) return;
  if (count == 1 || threads == 1) return worker(tasks);
  bool out_of_memory = false;
#ifdef _OPENMP
#pragma omp parallel num_threads(threads) reduction(|| : out_of_memory)
#endif
  try {
    worker(tasks);
  } catch (const std::bad_alloc&) {
    out_of_memory = true;  // An exception must not escape the parallel region.
  }
  if (out_of_memory) throw std::bad_alloc();
}

// For kernels with one row per lane. `worker(for_each_lane_block)` allocates its scratch buffers,
// then calls `for_each_lane_block(body)`, which calls `body(first_row, row_count)` for each block
// of up to kLanes rows that this thread pops.
void run_on_lane_blocks(Size rows, Size rows_per_task, int threads, auto worker) {
  run_parallel(ceil_div(rows, rows_per_task), threads, [&](TaskQueue& tasks) {
    worker([&](auto body) {
      for (Size task; tasks.try_pop(task);) {
        const Size end = min(rows, (task + 1) * rows_per_task);
        for (Size row = task * rows_per_task; row < end; row += kLanes)
          body(row, min(kLanes, end - row));
      }
    });
  });
}

}  // namespace rvs::RVS_ISA
