#pragma once

#include <functional>

#include "support/view.hpp"

namespace uwsep {

/// Runs `task(0)` to `task(count - 1)` on `get_thread_count()` threads, with denormals flushed to
/// zero.
///
/// Tasks are scheduled in no fixed order. For results that are independent of the thread count,
/// partition the work independently of it and give each task its own output. Interrupts are checked
/// between tasks, so keep each task well under a second, or call `check_interrupt` inside it.
void parallel_for(Index count, const std::function<void(Index)>& task);

/// Like `parallel_for`, but concurrent tasks have distant indices. Use it where adjacent tasks
/// write to newly allocated memory: two threads that fault on one huge page each zero a whole page.
void parallel_for_spaced(Index count, const std::function<void(Index)>& task);

/// Throws if an interrupt (Ctrl-C) is pending. Cheap enough to call every few microseconds.
void check_interrupt();

/// Sets the hook that `check_interrupt` calls. The hook throws to cancel the kernel.
void set_interrupt_hook(void (*hook)());

/// Returns the maximum thread count of a kernel called from this thread.
int get_thread_count();

/// Sets the thread count of every calling thread that has no thread-local limit.
void set_default_thread_count(int count);

/// Sets the calling thread's limit, where 0 selects the default. Returns the previous limit.
int limit_threads(int count);

}  // namespace uwsep
