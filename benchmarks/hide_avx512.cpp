// Preloaded into a process, it hides AVX-512, VNNI and AMX, so that every library picks its AVX2 kernels.
// onnxruntime has no setting for that. It needs Linux, and a processor that lists cpuid_fault in /proc/cpuinfo.
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr unsigned char CPUID[] = {0x0f, 0xa2};
constexpr unsigned EXTENDED_FEATURES = 7;

template <class... Bit> constexpr unsigned without(Bit... bit) { return ~((1u << bit) | ...); }

long allow_cpuid(bool allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

void answer_cpuid(int, siginfo_t* fault, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  if (fault->si_code != SI_KERNEL || std::memcmp(reinterpret_cast<void*>(registers[REG_RIP]), CPUID, sizeof CPUID)) {
    std::signal(SIGSEGV, SIG_DFL);  // a real fault, which now repeats
    return;
  }
  const unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX];
  unsigned a, b, c, d;
  allow_cpuid(true);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(false);
  if (leaf == EXTENDED_FEATURES && subleaf == 0) {
    b &= without(16, 17, 21, 26, 27, 28, 30, 31);
    c &= without(1, 6, 11, 12, 14);
    d &= without(2, 3, 8, 22, 23, 24, 25);
  }
  if (leaf == EXTENDED_FEATURES && subleaf == 1) {
    a &= without(4, 5, 21, 23);
    d &= without(4, 5, 8, 10, 19);
  }
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += sizeof CPUID;
}

__attribute__((constructor)) void intercept_cpuid() {
  struct sigaction action = {};
  action.sa_sigaction = answer_cpuid;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
  if (allow_cpuid(false) == 0) return;
  std::perror("cannot hide AVX-512");
  std::exit(1);
}

}  // namespace
