// Eight callers share the pool, or lead crews, and walk sequences, while workers fall asleep and parts throw.
#include <cstdio>
#include <numeric>
#include <vector>

#include "slots.h"

// Each part writes plain memory that the caller wrote before and reads after.
bool every_part_runs_once(int parts, bool slow) {
  std::vector<int> runs(parts, 0);
  share_out(parts, [&](int part) {
    if (slow) std::this_thread::sleep_for(std::chrono::microseconds(400 * part));
    ++runs[part];
  });
  return std::count(runs.begin(), runs.end(), 1) == parts;
}

bool a_failure_reaches_the_caller(int parts) {
  try {
    share_out(parts, [&](int part) {
      if (part == parts - 1) throw std::bad_alloc();
    });
  } catch (const std::bad_alloc&) {
    return true;
  }
  return false;
}

bool every_sequence_is_walked_once(int walkers, Index count) {
  std::vector<Index> offsets(count + 1), rows_done(count, -1);
  for (Index sequence = 0; sequence < count; ++sequence) offsets[sequence + 1] = offsets[sequence] + sequence % 4;
  Queue queue({offsets.data(), nullptr, count}, walkers, 3);
  share_out(walkers, [&](int walker) {
    const auto start = [&](const Slot& slot) { ++rows_done[slot.sequence]; };
    for (Slots<3> slots(queue, walker, false); slots.refill(start, [](const Slot&) {}); slots.advance(1))
      for (const Slot& slot : slots) ++rows_done[slot.sequence];
  });
  for (Index sequence = 0; sequence < count; ++sequence)
    if (rows_done[sequence] != sequence % 4) return false;
  return true;
}

// Like `GOMP_parallel`, with a team that may be smaller or larger than a job has parts.
void in_a_team_of_three(void (*member)(void*), void* shared, unsigned, unsigned) {
  std::thread first(member, shared), second(member, shared);
  member(shared);
  first.join();
  second.join();
}

bool one_crew_runs_many_jobs(int parts) {
  bool passed = true;
  with_threads(parts, [&] {
    for (int job = 0; job < 10; ++job) passed &= every_part_runs_once(1 + job % 6, false);
  });
  return passed;
}

int main() {
  std::atomic<int> passed{0};
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 8; ++caller)
    callers.emplace_back([&, caller] {
      if (caller % 2) Crew::borrow(reinterpret_cast<Index>(in_a_team_of_three));
      for (int round = 0; round < 300; ++round) {
        const int parts = 1 + (caller + round) % 5;
        if (round % 50 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
        passed += every_part_runs_once(parts, round % 20 == 0) && a_failure_reaches_the_caller(parts) &&
                  every_sequence_is_walked_once(parts, round * 5) && one_crew_runs_many_jobs(parts);
      }
    });
  for (auto& caller : callers) caller.join();
  std::printf("%d\n", int(passed));
}
