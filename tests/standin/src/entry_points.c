/* Looking up the API's functions by name. */
#include <dlfcn.h>
#include <stdio.h>

#include "standin.h"

static Status not_supported(void) { return cudaErrorNotSupported; }

/* Gives the newest version of a function, whichever is asked for. */
void *entry_point(const char *name) {
    void *standin = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *function = NULL;
    for (int version = 3; version >= 2 && !function; version--) {
        char versioned[NAME_SIZE];
        snprintf(versioned, sizeof versioned, "%s_v%d", name, version);
        function = dlsym(standin, versioned);
    }
    if (!function)
        function = dlsym(standin, name);
    return function ? function : not_supported;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *result) {
    *function = entry_point(name);
    if (result)
        *result = CU_GET_PROC_ADDRESS_SUCCESS;
    return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *result) {
    return (cudaError_t)cuGetProcAddress(name, function, version, flags, (CUdriverProcAddressQueryResult *)result);
}

/* NVRTC crashes unless this exists. Declining is enough. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}
