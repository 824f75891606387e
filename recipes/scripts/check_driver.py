"""Run by any Python: a convolution on each GPU through the NVIDIA driver alone.

With the argument `present`, only that there is one.
"""

import ctypes
import sys
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
SIZE = 64
# data[SIZE + 2 + i] = data[i] + 2 * data[i + 1] + 3 * data[i + 2], for every GPU since Kepler.
KERNEL = f"""
.version 4.0
.target sm_30
.address_size 64
.visible .entry convolve(.param .u64 data) {{
    .reg .u32 %i;
    .reg .u64 %at, %shift;
    .reg .f32 %sum, %next;
    ld.param.u64 %at, [data];
    cvta.to.global.u64 %at, %at;
    mov.u32 %i, %tid.x;
    mul.wide.u32 %shift, %i, 4;
    add.u64 %at, %at, %shift;
    ld.global.f32 %sum, [%at];
    ld.global.f32 %next, [%at+4];
    fma.rn.f32 %sum, %next, 2.0, %sum;
    ld.global.f32 %next, [%at+8];
    fma.rn.f32 %sum, %next, 3.0, %sum;
    st.global.f32 [%at+{4 * (SIZE + 2)}], %sum;
    ret;
}}
"""


def call(name: str, *arguments: object) -> None:
    code = getattr(cuda, name)(*arguments)
    if code:
        text = ctypes.c_char_p(b"unknown error")
        cuda.cuGetErrorName(code, byref(text))
        sys.exit(f"The driver's {name} failed with {(text.value or b'').decode()} ({code}).")


def check(number: int) -> None:
    device, context, module, kernel = c_int(), c_void_p(), c_void_p(), c_void_p()
    call("cuDeviceGet", byref(device), number)
    call("cuCtxCreate_v2", byref(context), 0, device)
    call("cuModuleLoadData", byref(module), KERNEL.encode())
    call("cuModuleGetFunction", byref(kernel), module, b"convolve")

    signal = [float(i * i % 17) for i in range(SIZE + 2)]
    data, address = (c_float * (2 * SIZE + 2))(*signal), c_uint64()
    size = c_size_t(ctypes.sizeof(data))
    call("cuMemAlloc_v2", byref(address), size)
    call("cuMemcpyHtoD_v2", address, data, size)
    parameters = (c_void_p * 1)(ctypes.addressof(address))
    call("cuLaunchKernel", kernel, 1, 1, 1, SIZE, 1, 1, 0, None, parameters, None)
    call("cuMemcpyDtoH_v2", data, address, size)
    call("cuCtxDestroy_v2", context)
    expected = [signal[i] + 2 * signal[i + 1] + 3 * signal[i + 2] for i in range(SIZE)]
    if data[SIZE + 2 :] != expected:
        sys.exit(f"GPU {number} computed a wrong result.")


if __name__ == "__main__":
    try:
        cuda = ctypes.CDLL(LIBRARY)
    except OSError:
        sys.exit(f"{LIBRARY}, the driver's library, is not installed or not on the library path.")
    count = c_int()
    call("cuInit", 0)
    call("cuDeviceGetCount", byref(count))
    if not count.value:
        sys.exit("The driver shows no GPU; check CUDA_VISIBLE_DEVICES.")
    for number in range(0 if sys.argv[1] == "present" else count.value):
        check(number)
