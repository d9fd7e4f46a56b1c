#include "support/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#define UWSEP_X86
#endif
#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

namespace uwsep {
namespace {

std::atomic<int> default_thread_count{1};
std::atomic<void (*)()> interrupt_hook{nullptr};
thread_local int thread_limit = 0;
thread_local bool is_worker_thread = false;
// Non-null while this thread runs tasks. The flag becomes true once any task of that loop throws.
thread_local const std::atomic<bool>* loop_failed = nullptr;

struct LoopCancelled : std::exception {};

/// Flushes denormals, which cost a hundred cycles each on x86. Restores the caller's mode on exit.
class FlushDenormalsGuard {
#ifdef UWSEP_X86
 public:
  FlushDenormalsGuard() { _mm_setcsr(saved_control_register_ | kFlushInputsAndResults); }
  ~FlushDenormalsGuard() { _mm_setcsr(saved_control_register_); }

 private:
  static constexpr unsigned kFlushInputsAndResults = 0x8040;
  unsigned saved_control_register_ = _mm_getcsr();
#endif
};

void run_on_new_threads(int thread_count, const std::function<void(bool)>& function) {
  std::vector<std::thread> workers;
  workers.reserve(thread_count - 1);
  for (int count = 1; count < thread_count; ++count) workers.emplace_back(function, true);
  function(false);
  for (auto& worker : workers) worker.join();
}

#ifdef _OPENMP
/// Returns Linux's flag for a process that forked without calling exec. This detects a child that
/// loads this module only after the fork, when PyTorch had already started OpenMP threads in the
/// parent.
bool is_forked_without_exec() {
  constexpr unsigned long kForkNoExec = 0x40;
  std::ifstream file("/proc/self/stat");
  std::string line;
  std::getline(file, line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped_field;
  for (int field = 0; field < 6; ++field) fields >> skipped_field;
  unsigned long flags = 0;
  fields >> flags;
  return (flags & kForkNoExec) != 0;
}

std::atomic<bool>& get_fork_flag() {
  static std::atomic<bool> flag = [] {
    pthread_atfork(nullptr, nullptr, [] { get_fork_flag() = true; });
    return is_forked_without_exec();
  }();
  return flag;
}
#endif

void run_on_threads(int thread_count, const std::function<void(bool)>& function) {
  if (thread_count == 1) return function(false);
#ifdef _OPENMP
  // GNU OpenMP deadlocks in a forked child, because its thread pool exists only in the parent.
  if (!get_fork_flag()) {
#pragma omp parallel num_threads(thread_count)
    function(omp_get_thread_num() != 0);
    return;
  }
#endif
  run_on_new_threads(thread_count, function);
}

}  // namespace

void parallel_for(Index count, const std::function<void(Index)>& task) {
  if (count <= 0) return;
  if (loop_failed != nullptr) {
    for (Index index = 0; index < count; ++index) task(index);
    return;
  }
  std::atomic<Index> next_index{0};
  std::atomic<bool> has_failed{false};
  std::exception_ptr error;
  run_on_threads(static_cast<int>(std::min<Index>(count, get_thread_count())), [&](bool is_worker) {
    [[maybe_unused]] const FlushDenormalsGuard guard;
    is_worker_thread = is_worker;
    loop_failed = &has_failed;
    try {
      for (Index index = next_index++; index < count; index = next_index++) {
        check_interrupt();
        task(index);
      }
    } catch (...) {
      if (!has_failed.exchange(true)) error = std::current_exception();
    }
    loop_failed = nullptr;
  });
  if (error) std::rethrow_exception(error);
}

void parallel_for_spaced(Index count, const std::function<void(Index)>& task) {
  const Index range_count = std::clamp<Index>(count, 1, get_thread_count());
  const Index range_length = ceil_div(count, range_count);
  parallel_for(range_count * range_length, [&](Index step) {
    const Index index = step % range_count * range_length + step / range_count;
    if (index < count) task(index);
  });
}

void check_interrupt() {
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point last_check_time = Clock::now();
  if (loop_failed != nullptr && *loop_failed) throw LoopCancelled{};
  if (is_worker_thread) return;
  const auto now = Clock::now();
  if (now - last_check_time < std::chrono::milliseconds(100)) return;
  last_check_time = now;
  if (auto* hook = interrupt_hook.load()) hook();
}

void set_interrupt_hook(void (*hook)()) { interrupt_hook = hook; }

int get_thread_count() { return thread_limit > 0 ? thread_limit : default_thread_count.load(); }

void set_default_thread_count(int count) { default_thread_count = std::max(count, 1); }

int limit_threads(int count) { return std::exchange(thread_limit, count); }

}  // namespace uwsep
