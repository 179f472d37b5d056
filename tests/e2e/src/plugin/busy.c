/* Gives the first NVIDIA GPU a little work twice a second, and never changes what it holds. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
  void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context;
  unsigned long long memory;
  if (!cuda) return puts(dlerror()), 1;
  int (*init)(unsigned) = dlsym(cuda, "cuInit");
  int (*retain)(void **, int) = dlsym(cuda, "cuDevicePrimaryCtxRetain");
  int (*set_current)(void *) = dlsym(cuda, "cuCtxSetCurrent");
  int (*allocate)(unsigned long long *, size_t) = dlsym(cuda, "cuMemAlloc_v2");
  int (*fill)(unsigned long long, unsigned char, size_t) = dlsym(cuda, "cuMemsetD8_v2");
  if (init(0) || retain(&context, 0) || set_current(context) || allocate(&memory, 4096)) return 1;
  puts("working");
  fflush(stdout);
  while (fill(memory, 0, 4096) == 0) usleep(500000);
  return 1;
}
