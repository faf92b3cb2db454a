/* What CUDA says about a device. Whatever its compute capability, its limits are those of 9.0. Asking makes no context. */
#include <stdio.h>

#include "standin.h"

static int attribute_value(const Device *device, enum cudaDeviceAttr attribute) {
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return (int)device->compute_capability / 10;
    case cudaDevAttrComputeCapabilityMinor: return (int)device->compute_capability % 10;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return MAX_BLOCK_THREADS;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return INT32_MAX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return UINT16_MAX;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return MAX_SM_THREADS;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return MAX_SM_BLOCKS;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return SM_REGISTERS;
    case cudaDevAttrMaxSharedMemoryPerBlock: return DEFAULT_SHARED_BYTES;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return OPT_IN_SHARED_BYTES;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return SM_SHARED_BYTES;
    case cudaDevAttrReservedSharedMemoryPerBlock: return RESERVED_SHARED_BYTES;
    case cudaDevAttrTotalConstantMemory: return 65536;
    case cudaDevAttrMultiProcessorCount: return device->sm_count;
    case cudaDevAttrClockRate: return device->max_sm_clock_mhz * 1000;
    case cudaDevAttrMemoryClockRate: return device->memory_clock_mhz * 1000;
    case cudaDevAttrGlobalMemoryBusWidth: return MEMORY_BUS_BITS;
    case cudaDevAttrL2CacheSize: return device->l2_bytes;
    case cudaDevAttrMaxPersistingL2CacheSize: return device->l2_bytes * 5 / 8;
    case cudaDevAttrPciBusId: return pci_bus(device);
    case cudaDevAttrComputeMode: return device->exclusive ? cudaComputeModeExclusiveProcess : cudaComputeModeDefault;
    case cudaDevAttrCanMapHostMemory:
    case cudaDevAttrCanUseHostPointerForRegisteredMem:
    case cudaDevAttrConcurrentKernels:
    case cudaDevAttrManagedMemory:
    case cudaDevAttrStreamPrioritiesSupported:
    case cudaDevAttrUnifiedAddressing: return 1;
    default: return 0;
    }
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int ordinal) {
    LOCK_MODEL();
    Device *device;
    TRY(visible_device(ordinal, &device));
    *value = attribute_value(device, attribute);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal) {
    LOCK_MODEL();
    Device *device;
    TRY(visible_device(ordinal, &device));
    *properties = (struct cudaDeviceProp){
        .uuid = device->mig[0] ? device->mig_uuid : device->uuid,
        .major = (int)device->compute_capability / 10,
        .minor = (int)device->compute_capability % 10,
        .warpSize = 32,
        .totalGlobalMem = device->memory_bytes,
        .totalConstMem = 65536,
        .maxThreadsPerBlock = MAX_BLOCK_THREADS,
        .maxThreadsDim = {MAX_BLOCK_THREADS, MAX_BLOCK_THREADS, 64},
        .maxGridSize = {INT32_MAX, UINT16_MAX, UINT16_MAX},
        .maxThreadsPerMultiProcessor = MAX_SM_THREADS,
        .maxBlocksPerMultiProcessor = MAX_SM_BLOCKS,
        .regsPerBlock = SM_REGISTERS,
        .regsPerMultiprocessor = SM_REGISTERS,
        .sharedMemPerBlock = DEFAULT_SHARED_BYTES,
        .sharedMemPerBlockOptin = OPT_IN_SHARED_BYTES,
        .sharedMemPerMultiprocessor = SM_SHARED_BYTES,
        .reservedSharedMemPerBlock = RESERVED_SHARED_BYTES,
        .multiProcessorCount = device->sm_count,
        .memoryBusWidth = MEMORY_BUS_BITS,
        .l2CacheSize = device->l2_bytes,
        .persistingL2CacheMaxSize = attribute_value(device, cudaDevAttrMaxPersistingL2CacheSize),
        .pciBusID = pci_bus(device),
        .canMapHostMemory = 1,
        .canUseHostPointerForRegisteredMem = 1,
        .concurrentKernels = 1,
        .managedMemory = 1,
        .streamPrioritiesSupported = 1,
        .unifiedAddressing = 1,
    };
    cuda_name(device, properties->name, sizeof properties->name);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *address, int size, int ordinal) {
    LOCK_MODEL();
    Device *device;
    TRY(visible_device(ordinal, &device));
    snprintf(address, size, "0000:%02X:00.0", pci_bus(device));
    return cudaSuccess;
}

cudaError_t cudaDeviceGetByPCIBusId(int *ordinal, const char *address) {
    LOCK_MODEL();
    int count;
    TRY(visible_count(&count));
    *ordinal = device_ordinal(device_at_pci_address(address));
    return *ordinal < 0 ? cudaErrorInvalidDevice : cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can_access, int ordinal, int peer) {
    *can_access = 0;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = DRIVER_VERSION;
    return cudaSuccess;
}
