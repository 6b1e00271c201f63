// The thread pool. A caller offers parts of its work to idle workers, and takes back those that no worker has begun.
//
// So a call never waits for a worker to wake, any number of callers share the pool, and no part may wait for another.
// A call from PyTorch makes workers of that library's threads instead.
#pragma once

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "interrupt.h"
#include "system.h"

constexpr int MOST_THREADS = 256;
using Microseconds = std::chrono::microseconds;

// Lets one thread wait for a condition. It spins before it sleeps, since a time loop's next step is microseconds away.
class Signal {
  const Microseconds spin;
  std::atomic<bool> asleep{false};
  std::mutex mutex;
  std::condition_variable notified;

  template <class Ready> bool spin_until(Ready ready) const {
    const auto deadline = std::chrono::steady_clock::now() + spin;
    do {
      for (int turn = 0; turn < 128; ++turn, relax())
        if (ready()) return true;
      std::this_thread::yield();
    } while (std::chrono::steady_clock::now() < deadline);
    return false;
  }

 public:
  explicit Signal(Microseconds spin) : spin(spin) {}

  // With a `watch`, it wakes now and then to listen.
  template <class Ready> void await(Ready ready, Watch* watch = nullptr) {
    const auto woken = [&] { return !asleep; };
    while (!ready() && !spin_until(ready)) {
      if (watch) watch->listen_if_due();
      std::unique_lock<std::mutex> lock(mutex);
      asleep = true;
      if (!ready()) watch ? void(notified.wait_for(lock, Watch::INTERVAL, woken)) : notified.wait(lock, woken);
      asleep = false;
    }
  }

  // Call it after making the waiter's condition true.
  void notify() {
    if (!asleep || !asleep.exchange(false)) return;
    const std::lock_guard<std::mutex> lock(mutex);
    notified.notify_one();
  }
};

struct Job {
  using Call = void (*)(const void* work, int part);
  Call call;
  const void* work;
  std::fenv_t environment;  // the caller's, so that it does not matter who runs a part
  Watch* watch = Watch::current;

  std::exception_ptr run(int part) const {
    try {
      call(work, part);
    } catch (const Orphaned&) {
      throw;
    } catch (...) {
      return std::current_exception();
    }
    return nullptr;
  }
};

class alignas(128) Worker {
  enum State { IDLE, RESERVED, OFFERED, BUSY, DONE, DISMISSED };
  std::atomic<State> state{IDLE};
  Job job;
  int part;
  std::exception_ptr failure;
  Signal for_worker, for_caller;

  bool change(State from, State to) { return state.compare_exchange_strong(from, to); }

 public:
  explicit Worker(Microseconds spin) : for_worker(spin), for_caller(spin) {}

  void run_loop() {
    while (state != DISMISSED) {
      for_worker.await([&] { return state == OFFERED || state == DISMISSED; });
      if (!change(OFFERED, BUSY)) continue;
      std::fesetenv(&job.environment);
      const Watch::Duty duty(job.watch);
      failure = job.run(part);
      state = DONE;
      for_caller.notify();
    }
  }

  // False if it is with another caller.
  bool offer(const Job& offered, int offered_part) {
    if (!change(IDLE, RESERVED)) return false;
    job = offered;
    part = offered_part;
    state = OFFERED;
    for_worker.notify();
    return true;
  }

  // False if it has begun; then `collect`.
  bool take_back() { return change(OFFERED, IDLE); }

  std::exception_ptr collect() {
    for_caller.await([&] { return state == DONE; }, Watch::current);
    std::exception_ptr found;
    std::swap(found, failure);
    state = IDLE;
    return found;
  }

  void dismiss() {
    state = DISMISSED;
    for_worker.notify();
  }
};

// Workers start when first needed, and live as long as the process.
class Pool {
  static constexpr Microseconds SPIN{200};
  static inline std::atomic<Worker*> workers[MOST_THREADS] = {};

  static void forget_workers() {
    for (auto& worker : workers) worker = nullptr;
  }
  // A child of `fork` has none of its parent's threads.
  static inline const bool AT_FORK = run_in_forked_children(forget_workers);

 public:
  static Worker& worker(int index) {
    Worker* known = workers[index];
    if (known) return *known;
    auto fresh = std::make_unique<Worker>(SPIN);
    if (!workers[index].compare_exchange_strong(known, fresh.get())) return *known;
    Worker* const kept = fresh.release();
    try {
      std::thread(&Worker::run_loop, kept).detach();
    } catch (const std::system_error&) {
      // The process may have no more threads. Callers take back whatever they offer this one.
    }
    return *kept;
  }
};

// PyTorch's OpenMP threads spin for milliseconds after each of its operations, on the cores that the pool's workers
// would need. So a call from PyTorch has those threads for its workers, for as long as one `GOMP_parallel` lasts.
class Crew {
  using Parallel = void (*)(void (*member)(void*), void* shared, unsigned threads, unsigned flags);
  static constexpr Microseconds SPIN{3000};  // outside the crew, they would spin too
  static inline thread_local Parallel parallel = nullptr;
  static inline thread_local Crew* led = nullptr;

  const Job job;
  const std::thread::id leader = std::this_thread::get_id();
  std::deque<Worker> workers;
  std::atomic<size_t> arrivals{0};
  std::exception_ptr failure;

  Crew(const Job& job, int threads) : job(job) {
    for (int helper = 1; helper < threads; ++helper) workers.emplace_back(SPIN);
  }

  void lead() {
    led = this;
    failure = job.run(0);
    led = nullptr;
    for (Worker& worker : workers) worker.dismiss();
  }

  // OpenMP's team may have any size. The leader takes back what it offers to a worker that has no thread.
  void serve() {
    const size_t place = arrivals++;
    if (place >= workers.size()) return;
    std::fenv_t own;
    std::fegetenv(&own);
    workers[place].run_loop();
    std::fesetenv(&own);
  }

  static void join(void* shared) {
    Crew& crew = *static_cast<Crew*>(shared);
    std::this_thread::get_id() == crew.leader ? crew.lead() : crew.serve();
  }

 public:
  // For this thread's calls; 0 ends the loan.
  static void borrow(Index address) { parallel = reinterpret_cast<Parallel>(address); }

  struct Loan {
    Parallel parallel;
    Crew* led;
  };
  static Loan exchange(Loan loan) { return {std::exchange(parallel, loan.parallel), std::exchange(led, loan.led)}; }

  static bool can_form() { return parallel && !led; }

  // The worker for one part of this thread's jobs, or null.
  static Worker* worker(int part) {
    if (!led) return &Pool::worker(part);
    return size_t(part) <= led->workers.size() ? &led->workers[part - 1] : nullptr;
  }

  // Runs the job's one part on this thread, while the others wait for what it shares out.
  static void run(const Job& job, int threads) {
    Crew* const crew = new Crew(job, threads);  // an `Orphaned` call must leak it, or wait for dead sleepers
    parallel(join, crew, 0, 0);
    const std::exception_ptr failure = crew->failure;
    delete crew;
    if (failure) std::rethrow_exception(failure);
  }
};

template <class Work> void call_erased(const void* work, int part) { (*static_cast<const Work*>(work))(part); }

// Runs `work()`, which may share out many jobs, with the same threads at hand for all of them.
template <class Work> void with_threads(int threads, const Work& work) {
  const auto whole = [&](int) { work(); };
  const Job job = {call_erased<decltype(whole)>, &whole, {}};
  threads > 1 && Crew::can_form() ? Crew::run(job, threads) : job.call(job.work, 0);
}

inline void offer_parts(const Job& job, int parts) {
  Worker* helpers[MOST_THREADS];
  for (int part = 1; part < parts; ++part) helpers[part] = Crew::worker(part);
  for (int part = 1; part < parts; ++part)
    if (helpers[part] && !helpers[part]->offer(job, part)) helpers[part] = nullptr;

  std::exception_ptr failure = job.run(0);
  const auto note = [&](std::exception_ptr found) { failure = failure ? failure : found; };
  for (int part = parts - 1; part > 0; --part) {
    if (helpers[part] && !helpers[part]->take_back()) continue;
    helpers[part] = nullptr;
    note(job.run(part));
  }
  for (int part = 1; part < parts; ++part)
    if (helpers[part]) note(helpers[part]->collect());
  if (failure) std::rethrow_exception(failure);
}

// `share_out` without its template. Inlined, it would compile every kernel's loop twice.
__attribute__((noinline)) inline void run_parts(Job::Call call, const void* work, int parts, bool brief) {
  if (parts == 1) return call(work, 0);
  Job job = {call, work, {}};
  std::fegetenv(&job.environment);
  with_threads(brief ? 1 : parts, [&] { offer_parts(job, parts); });
}

// Runs `work(part)` for each part, on up to as many threads. A part tends to stay on its thread, and so in its cache.
// A `brief` job forms no crew of its own, since OpenMP waits for every member, even one that has lost its core.
template <class Work> void share_out(int parts, const Work& work, bool brief = false) {
  run_parts(call_erased<Work>, &work, parts, brief);
}

// How many of the `allowed` threads are worth waking for about this many cycles of work.
inline int threads_for(double cycles, Index allowed) {
  constexpr double CYCLES_EACH = 100e3;
  return int(std::clamp(cycles / CYCLES_EACH, 1.0, double(std::clamp<Index>(allowed, 1, MOST_THREADS))));
}

struct Range {
  Index first, stop;

  Index size() const { return stop - first; }
};

// One of `parts` nearly equal ranges of `count` things.
inline Range share_of(Index count, Index part, Index parts) {
  return {count * part / parts, count * (part + 1) / parts};
}
