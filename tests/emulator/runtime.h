// What a kernel's library needs of the scheduler. It includes nothing, so that kernels build quickly.
#pragma once

struct Dimension { unsigned x; };
extern Dimension threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
using Size = decltype(sizeof 0);
constexpr Size LANE_BYTES = 32;

void require(bool holds, const char* otherwise);
int meet_block(int vote = 0);  // returns the sum of the votes
void meet_cluster();
// Each lane of the warp gives up to LANE_BYTES, and gets what all 32 gave, LANE_BYTES apart.
const char* pool(const void* mine, Size bytes);
void wait_until(bool (*ready)(const void*), const void* subject);
void* dynamic_shared();
void check_shared(const void* address, Size bytes);
// Runs `land` on block `rank`'s own `where` and `barrier`, at some later time.
void send(int rank, void* where, void* barrier, const void* bytes16, void (*land)(void* barrier));

template <class Ready> void wait_until(const Ready& ready) {
  wait_until([](const void* subject) { return (*static_cast<const Ready*>(subject))(); }, &ready);
}
}  // namespace emulator
