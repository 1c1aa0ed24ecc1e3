/* Loads a library in place of the CUDA runtime, calls its `value_N` functions, and prints what it
   registers and launches. A kernel or a variable is shown as its fat binary's number and its name. */
#include <dlfcn.h>
#include <stdio.h>

typedef struct { unsigned x, y, z; } dim3;

static struct { const void *address; char name[512]; } known[256];
static int count;
static long binaries;
static struct { dim3 grid, block; size_t shared; } pushed;

static void add(void **binary, const void *address, const char *name, size_t size) {
  snprintf(known[count].name, sizeof known->name, "%ld %s", (long)binary, name);
  printf("registers %s %zu\n", known[count].name, size);
  known[count++].address = address;
}

static const char *name_of(const void *address) {
  for (int index = 0; index < count; index++)
    if (known[index].address == address) return known[index].name;
  return "nothing";
}

void **__cudaRegisterFatBinary(void *binary) { return (void **)++binaries; }
void __cudaRegisterFatBinaryEnd(void **binary) {}
void __cudaUnregisterFatBinary(void **binary) {}
char __cudaInitModule(void **binary) { return 1; }
void __cudaRegisterFunction(void **binary, void *stub, char *symbol, char *name) { add(binary, stub, name, 0); }
void __cudaRegisterVar(void **binary, void *at, char *symbol, char *name, int is_extern, size_t size) {
  add(binary, at, name, size);
}
void __cudaRegisterManagedVar(void **binary, void *at, char *symbol, char *name, int is_extern, size_t size) {
  add(binary, at, name, size);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
  pushed.grid = grid, pushed.block = block, pushed.shared = shared;
  return 0;
}
int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
  *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared;
  return 0;
}
int cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared) {
  printf("launches %s %u %u %zu\n", name_of(stub), grid.x, block.x, shared);
  return 0;
}
int __cudaGetKernel(const void **kernel, const void *stub) { return *kernel = stub, 0; }
int __cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared) {
  return cudaLaunchKernel(stub, grid, block, arguments, shared);
}
int cudaMemcpyToSymbol(const void *variable) { return printf("copies to %s\n", name_of(variable)), 0; }

int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_LAZY);
  if (!library) return puts(dlerror()), 1;
  for (char name[] = "value_0"; name[6] < '2'; name[6]++) {
    unsigned (*value)(void) = dlsym(library, name);
    if (value) printf("%s gives %u\n", name, value());
  }
}
