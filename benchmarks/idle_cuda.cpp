// A CUDA that describes an H100 and does no work, for timing the host. Each `idle_X` takes the place of `X`, and
// `succeed` that of every other function. The GPU's memory is the host's.
#include <cstdlib>
#include <cstring>

extern "C" {
long launches;

int succeed() { return 0; }
int give_zero(int* value) { return *value = 0; }
int give_handle(long* handle) { return *handle = 0x1000, 0; }

int idle_cudaGetDevice(int* device) { return give_zero(device); }
int idle_cudaGetDeviceCount(int* count) { return *count = 1, 0; }
int idle_cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int idle_cudaRuntimeGetVersion(int* version) { return *version = 13000, 0; }
int idle_cudaMalloc(void** address, size_t size) { return posix_memalign(address, 512, size + 1) ? 2 : 0; }
int idle_cudaHostAlloc(void** address, size_t size) { return idle_cudaMalloc(address, size); }
int idle_cudaPointerGetAttributes(void* attributes) { return memset(attributes, 0, 24), 0; }
int idle_cudaStreamIsCapturing(void*, int* status) { return give_zero(status); }
int idle_cudaEventCreateWithFlags(long* event) { return give_handle(event); }
int idle_cuModuleLoadData(long* module) { return give_handle(module); }
int idle_cuModuleGetFunction(long* function) { return give_handle(function); }
int idle_cuCtxGetCurrent(long* context) { return give_handle(context); }
int idle_cuLaunchKernel() { return ++launches, 0; }
int idle_cublasCreate(long* handle) { return give_handle(handle); }
int idle_cublasGetMathMode(void*, int* mode) { return give_zero(mode); }

// By cudaDeviceAttr: the SMs, the major compute capability, and the most shared memory of a block.
int idle_cudaDeviceGetAttribute(int* value, int attribute) {
  return *value = attribute == 16 ? 132 : attribute == 75 ? 9 : attribute == 97 ? 227 << 10 : 0, 0;
}
}
