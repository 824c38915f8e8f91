#include "core/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <sstream>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/subnormals.hpp"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

namespace stablefit {
namespace {

#ifdef _OPENMP
// Whether this process was forked before the library was loaded: Linux's PF_FORKNOEXEC flag, the
// seventh field after the command's name in /proc/self/stat.
bool forked_before_load() {
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < 6; ++field) fields >> skipped;
  unsigned long flags = 0;
  fields >> flags;
  return flags & 0x40;
}

// In a forked child libgomp waits for ever for the parent's threads, so children use std::thread.
bool use_openmp = [] {
  pthread_atfork(nullptr, nullptr, [] { use_openmp = false; });
  return !forked_before_load();
}();
#else
constexpr bool use_openmp = false;
#endif

thread_local bool is_one_of_several = false;

void run_workers(int workers, const std::function<void(int)>& work) {
#ifdef _OPENMP
  if (use_openmp) {
#pragma omp parallel num_threads(workers)
    work(omp_get_thread_num());
    return;
  }
#endif
  std::vector<std::thread> threads;
  threads.reserve(workers);
  try {
    for (int worker = 1; worker < workers; ++worker) threads.emplace_back(work, worker);
  } catch (const std::system_error&) {
    // The system has no more threads to give. Those that started take all the tasks.
  }
  work(0);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

int max_threads() {
#ifdef _OPENMP
  return omp_get_max_threads();
#else
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const int wanted = setting ? std::atoi(setting) : 0;
  return wanted > 0 ? wanted : std::max(1u, std::thread::hardware_concurrency());
#endif
}

const char* threading_layer() { return use_openmp ? "openmp" : "std::thread"; }

int worker_count(Index tasks, double cost) {
  constexpr double kCostOfAWorker = 2e6;  // about the time it takes to wake a thread
  if (is_one_of_several) return 1;
  const double useful = std::min<double>(tasks, cost / kCostOfAWorker);
  return static_cast<int>(std::clamp<double>(useful, 1, max_threads()));
}

void parallel_for(Index tasks, int workers, const std::function<void(Index, int)>& run,
                  const std::function<void(int)>& merge) {
  if (workers == 1) {
    for (Index task = 0; task < tasks; ++task) {
      run(task, 0);
      if (merge) merge(0);
    }
    return;
  }
  alignas(64) std::atomic<Index> next_to_run{0};
  alignas(64) std::atomic<Index> next_to_merge{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const bool flushes = FlushSubnormals::active();
  run_workers(workers, [&](int worker) {
    const FlushSubnormals flush(flushes);
    is_one_of_several = true;
    try {
      for (Index task = next_to_run++; task < tasks && !failed; task = next_to_run++) {
        run(task, worker);
        if (!merge) continue;
        while (next_to_merge.load(std::memory_order_acquire) != task && !failed)
          std::this_thread::yield();
        if (failed) break;
        merge(worker);
        next_to_merge.store(task + 1, std::memory_order_release);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    is_one_of_several = false;
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace stablefit
