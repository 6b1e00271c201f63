// Runs a CUDA grid on the CPU, one fiber a thread (Linux, g++). Launches are 1-D.
//
// A warp runs as far as it can before another gets a turn, so a missing barrier changes the result.
// `__shared__` becomes `thread_local`, which gathers a kernel's shared variables in its library's TLS segment;
// each block owns a copy of that segment, swapped in for its turns. The blocks of a cluster, or of a whole
// cooperative grid, run together; others run one after another.
#include "runtime.h"

#include <link.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

Dimension threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {
constexpr int FORWARD = 0, REVERSE = 1;  // any other order seeds a random one
constexpr unsigned char POISON = 0xff;   // NaN in every float type, -1 in the integers
constexpr Size STACK_BYTES = 128 << 10;

using Bytes = std::vector<unsigned char>;
using Context = void* [5];
struct Meeting { int members = 0, waiting = 0, round = 0, votes[2] = {}; };
struct Block { unsigned index; Meeting meeting; Bytes fixed, dynamic; };
struct Fiber {
  char* stack;
  bool started, done;
  unsigned index;
  bool (*ready)(const void*);
  const void* subject;
  Context context;
};
struct Warp { Block* block; Meeting meeting; std::vector<Fiber*> lanes; char exchange[2][32 * LANE_BYTES]; };
struct Message { Block* to; void *where, *barrier; char bytes[16]; void (*land)(void*); };

void (*kernel)(void**);
void** arguments;
std::deque<Fiber> fibers;  // kept between launches, since starting one costs system calls
std::vector<Block> blocks;
std::vector<Warp> warps;
std::vector<Warp*> line;
std::vector<Message> in_flight;
std::vector<unsigned> groups;
Meeting cluster;
Block* block;
Warp* warp;
Fiber* fiber;
unsigned char* fixed;
Size fixed_bytes;
Context scheduler, launcher;
const char* error;
int order;
std::mt19937 dice;

// The built-in jumps, unlike the C library's, do not mind a change of stack.
[[gnu::noinline]] void jump(Context to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void yield() {
  if (!__builtin_setjmp(fiber->context)) jump(scheduler);
}

void release_if_full(Meeting& m) {
  if (m.waiting == m.members) m.waiting = 0, m.votes[++m.round % 2] = 0;
}

int meet(Meeting& m, int vote = 0) {
  const int round = m.round;
  m.votes[round % 2] += vote, ++m.waiting, release_if_full(m);
  wait_until([&] { return m.round != round; });
  return m.votes[round % 2];
}

void fiber_main() {
  for (;; yield()) {
    kernel(arguments);
    for (Meeting* m : {&block->meeting, &cluster}) --m->members, release_if_full(*m);
    fiber->done = true;
  }
}

[[gnu::noinline]] void resume(Fiber* next) {
  fiber = next, threadIdx.x = next->index, blockIdx.x = block->index, next->ready = nullptr;
  if (__builtin_setjmp(scheduler)) return;
  if (fiber->started) jump(fiber->context);
  static ucontext_t start;
  fiber->started = true, getcontext(&start);
  start.uc_stack = {fiber->stack, 0, STACK_BYTES};
  makecontext(&start, fiber_main, 0), setcontext(&start);
}

void swap_in(Block* next) {
  if (next == block) return;
  if (block) memcpy(block->fixed.data(), fixed, fixed_bytes);
  memcpy(fixed, next->fixed.data(), fixed_bytes);
  block = next;
}

// Runs a warp until all its lanes wait or have left; false if none of them moved.
bool take_turn(Warp* next) {
  swap_in((warp = next)->block);
  if (order > REVERSE) std::shuffle(warp->lanes.begin(), warp->lanes.end(), dice);
  for (bool moved = false;; moved = true) {
    bool progressed = false;
    for (Fiber* lane : warp->lanes)
      if (!lane->done && (!lane->ready || lane->ready(lane->subject))) resume(lane), progressed = true;
    if (!progressed) return moved;
  }
}

// The same shared address in another block.
void* address_in(Block* other, void* mine, Block* from) {
  const Size into_dynamic = (unsigned char*)mine - from->dynamic.data();
  return into_dynamic < from->dynamic.size() ? &other->dynamic[into_dynamic] : mine;
}

// Lands the last `count` messages, newest first, or a random choice of as many.
void deliver(Size count) {
  if (order > REVERSE) std::shuffle(in_flight.begin(), in_flight.end(), dice);
  for (; count; --count, in_flight.pop_back()) {
    const Message& m = in_flight.back();
    require(m.to->meeting.members > 0, "send to a block that has left");
    auto stored = [&](void* p) {
      const Size into_fixed = (unsigned char*)p - fixed;
      return into_fixed < fixed_bytes && m.to != block ? &m.to->fixed[into_fixed] : p;
    };
    memcpy(stored(m.where), m.bytes, 16), m.land(stored(m.barrier));
  }
}

// Sends land at once (forward), only when nothing else can happen (reverse), or by chance.
void schedule() {
  while (cluster.members > 0) {
    if (order > REVERSE) std::shuffle(line.begin(), line.end(), dice);
    bool moved = false;
    for (Warp* next : line) {
      moved |= take_turn(next);
      if (order == FORWARD) deliver(in_flight.size());
    }
    require(moved || !in_flight.empty(), "deadlock");
    if (!moved || (order > REVERSE && dice() % 2)) deliver((in_flight.size() + 1) / 2);
  }
  deliver(in_flight.size());
}

void run_together(unsigned first, unsigned count, Size dynamic_bytes) {
  const unsigned threads = blockDim.x, total = count * threads;
  while (fibers.size() < total) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    fibers.push_back({(char*)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0)});
  }
  blocks.clear(), line.clear(), in_flight.clear(), warps.assign(total / 32, {});
  for (unsigned b = 0; b < count; ++b)
    blocks.push_back({first + b, {int(threads)}, Bytes(fixed_bytes, POISON), Bytes(dynamic_bytes, POISON)});
  cluster = {int(total)}, block = nullptr;
  for (unsigned n = 0; n < total; ++n) {
    const unsigned i = order == REVERSE ? total - 1 - n : n;
    Warp& w = warps[i / 32];
    fibers[i].index = i % threads, fibers[i].done = false, fibers[i].ready = nullptr;
    w.block = &blocks[i / threads], w.lanes.push_back(&fibers[i]);
    if (++w.meeting.members == 32) line.push_back(&w);
  }
  schedule();
}

void find_fixed_shared(void* landmark) {
  dl_iterate_phdr([](dl_phdr_info* library, Size, void* inside) {
    for (auto* s = library->dlpi_phdr; s < library->dlpi_phdr + library->dlpi_phnum; ++s)
      if (s->p_type == PT_TLS && Size(inside) - Size(library->dlpi_tls_data) < s->p_memsz)
        fixed = (unsigned char*)library->dlpi_tls_data, fixed_bytes = s->p_memsz;
    return 0;
  }, landmark);
}
}  // namespace

void require(bool holds, const char* otherwise) {
  if (!holds) error = otherwise, jump(launcher);
}

int meet_block(int vote) { return meet(block->meeting, vote); }
void meet_cluster() { meet(cluster); }
void* dynamic_shared() { return block->dynamic.data(); }

// Two buffers alternate, so one meeting is enough.
const char* pool(const void* mine, Size bytes) {
  char* all = warp->exchange[warp->meeting.round % 2];
  memcpy(all + threadIdx.x % 32 * LANE_BYTES, mine, bytes), meet(warp->meeting);
  return all;
}

void wait_until(bool (*ready)(const void*), const void* subject) {
  if (!ready(subject)) fiber->ready = ready, fiber->subject = subject, yield();
}

void check_shared(const void* address, Size bytes) {
  auto inside = [&](const unsigned char* base, Size size) {
    return size >= bytes && Size(address) - Size(base) <= size - bytes;
  };
  require(inside(fixed, fixed_bytes) || inside(block->dynamic.data(), block->dynamic.size()),
          "address outside shared memory");
  require(Size(address) % bytes == 0, "misaligned shared address");
}

void send(int rank, void* where, void* barrier, const void* bytes16, void (*land)(void*)) {
  require(Size(rank) < blocks.size(), "send to a rank outside the cluster");
  check_shared(where, 16), check_shared(barrier, 8);
  Block* to = &blocks[rank];
  in_flight.push_back({to, address_in(to, where, block), address_in(to, barrier, block), {}, land});
  memcpy(in_flight.back().bytes, bytes16, 16);
}

// Returns null, or what went wrong. `together` blocks run at once; `landmark` gives any shared variable.
extern "C" const char* launch(void (*entry)(void**), void* (*landmark)(), void** addresses, int grid, int threads,
                              int together, int dynamic_bytes, int most_shared_bytes, int thread_order) {
  kernel = entry, arguments = addresses, gridDim.x = grid, blockDim.x = threads, dice.seed(order = thread_order);
  find_fixed_shared(landmark());
  if (grid % together || threads % 32 || threads > 1024) return "invalid launch shape";
  if (fixed_bytes / 32 * 32 + dynamic_bytes > Size(most_shared_bytes)) return "more shared memory than is allowed";
  if (__builtin_setjmp(launcher)) {
    for (Fiber& stranded : fibers) stranded.started = false;
    return error;
  }
  groups.resize(grid / together), std::iota(groups.begin(), groups.end(), 0);
  if (order == REVERSE) std::reverse(groups.begin(), groups.end());
  if (order > REVERSE) std::shuffle(groups.begin(), groups.end(), dice);
  for (unsigned group : groups) run_together(group * together, together, dynamic_bytes);
  return nullptr;
}

// What -fsanitize=alignment,bounds,null calls. A GPU faults on a misaligned access; x86 would not notice.
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void*, void*) { require(false, "misaligned or null address"); }
extern "C" void __ubsan_handle_out_of_bounds_abort(void*, void*) { require(false, "index outside an array"); }
}  // namespace emulator
