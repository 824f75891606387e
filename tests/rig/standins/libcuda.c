/* Stands in for the driver's library. It runs no PTX: a launch computes the check's convolution
   on the CPU, and gets it wrong if BROKEN_GPU is set. */
#include <stdlib.h>
#include <string.h>

int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int *count) { 
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    *count = !visible || *visible == '0';
    return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuCtxCreate_v2(void **context, int flags, int device) { return 0; }
int cuCtxDestroy_v2(void *context) { return 0; }
int cuModuleLoadData(void **module, const char *ptx) { return strstr(ptx, ".entry") ? 0 : 218; }
int cuModuleGetFunction(void **kernel, void *module, const char *name) { return 0; }
int cuMemAlloc_v2(void **address, size_t size) { *address = malloc(size); return 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }

int cuLaunchKernel(void *kernel, int gx, int gy, int gz, int size, int by, int bz, int shared,
                   void *stream, float ***parameters, void *extra) {
    float *data = *parameters[0];
    for (int i = 0; i < size && !getenv("BROKEN_GPU"); i++)
        data[size + 2 + i] = data[i] + 2 * data[i + 1] + 3 * data[i + 2];
    return 0;
}
