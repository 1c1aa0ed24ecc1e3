/* Replaces the CUDA runtime's calls that host code makes, and passes each to the test. */
#include <stddef.h>

typedef struct { unsigned x, y, z; } dim3;

void (*on_register)(const void *address, const char *name);
void (*on_launch)(const void *kernel, unsigned *shape, size_t shared, void **arguments);
void (*on_copy)(const void *variable, const void *data, size_t size);

static _Thread_local struct { dim3 grid, block; size_t shared; void *stream; } pushed;
static void *handle;

void **__cudaRegisterFatBinary(void *binary) { return &handle; }
void __cudaRegisterFatBinaryEnd(void **binary) {}
void __cudaUnregisterFatBinary(void **binary) {}

void __cudaRegisterFunction(void **binary, const void *stub, char *symbol, const char *name) {
  on_register(stub, name);
}

void __cudaRegisterVar(void **binary, const void *variable, char *symbol, const char *name) {
  on_register(variable, name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
  pushed.grid = grid, pushed.block = block, pushed.shared = shared, pushed.stream = stream;
  return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
  *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared, *stream = pushed.stream;
  return 0;
}

int cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared) {
  on_launch(kernel, (unsigned[]){grid.x, grid.y, grid.z, block.x, block.y, block.z}, shared, arguments);
  return 0;
}

/* nvcc 13's stubs use these two. */
int __cudaGetKernel(const void **kernel, const void *stub) { return *kernel = stub, 0; }
int __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared);
}

int cudaMemcpyToSymbol(const void *variable, const void *data, size_t size) {
  on_copy(variable, data, size);
  return 0;
}
