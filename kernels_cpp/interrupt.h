// Lets Ctrl-C stop a long kernel.
//
// A loop whose time is not bounded by one pass over memory calls `may_stop` in each turn. Now and then, that makes the
// caller's thread listen for signals. Once it has been told to stop, `may_stop` throws on every thread of the call.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "vector.h"

struct Stopped {};
// Thrown in the child, if a signal's handler forks. It waits for no other thread, since the child has none of them.
struct Orphaned {};

// One for each call of a kernel.
class Watch {
 public:
  using Listen = bool (*)(void* listener);  // returns whether to stop
  static constexpr std::chrono::milliseconds INTERVAL{200};  // to listen may mean to wait 5 ms for the GIL
  static inline thread_local Watch* current = nullptr;       // of the call that this thread works for

  // While this lives, this thread works for a call.
  struct Duty {
    Watch* const outer = current;

    explicit Duty(Watch* watch) { current = watch; }
    ~Duty() { current = outer; }
  };

  Watch(Listen listen, void* listener) : listen(listen), listener(listener) {}

  bool is_stopped() const { return stopped.load(std::memory_order_relaxed); }

  void listen_if_due() {
    if (std::this_thread::get_id() != caller || is_stopped()) return;
    const Clock::time_point now = Clock::now();
    if (due == Clock::time_point()) due = now + INTERVAL;  // so that a short call never reads the clock
    if (now < due) return;
    stopped = listen(listener);
    due = Clock::now() + INTERVAL;
  }

 private:
  using Clock = std::chrono::steady_clock;
  const Listen listen;
  void* const listener;
  const std::thread::id caller = std::this_thread::get_id();
  Clock::time_point due = {};
  std::atomic<bool> stopped{false};
};

__attribute__((noinline, cold)) inline void stop_if_told() {
  Watch* const watch = Watch::current;
  if (!watch) return;
  watch->listen_if_due();
  if (watch->is_stopped()) throw Stopped();
}

// `cycles` is the work since the last call. It may be wrong by a factor of a hundred.
INLINED inline void may_stop(Index cycles) {
  constexpr Index CYCLES_A_TURN = 16, CYCLES_BETWEEN_LOOKS = 1 << 20;
  static thread_local Index unwatched = 0;
  if ((unwatched += cycles + CYCLES_A_TURN) < CYCLES_BETWEEN_LOOKS) return;
  unwatched = 0;
  stop_if_told();
}
