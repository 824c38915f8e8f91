#pragma once

#include <functional>

#include "core/views.hpp"

namespace stablefit {

// The threads that a kernel may use. Follows OMP_NUM_THREADS and, under OpenMP, threadpoolctl.
int max_threads();

// "openmp" or "std::thread".
const char* threading_layer();

// How many workers `tasks` tasks deserve, given their total cost in multiply-adds.
int worker_count(Index tasks, double cost);

// Calls run(task, worker) for each task in [0, tasks), with worker in [0, workers). If `merge` is
// given, the same worker then calls merge(worker); those calls happen one at a time and in task
// order, so a sum built by them does not depend on the number of workers. If `run` throws,
// no further task starts, and the exception is thrown again here. `merge` may not throw. A kernel
// that is called inside one of several workers keeps to that worker's thread.
void parallel_for(Index tasks, int workers, const std::function<void(Index, int)>& run,
                  const std::function<void(int)>& merge = {});

}  // namespace stablefit
