/* Allocations, copies and memsets. Device memory is lazily mapped host memory, and bytes move in stream order. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "standin.h"

enum { PAGE_BYTES = 4096, TRANSFER_LATENCY_NS = 1024, PCIE_BYTES_PER_NS = 25 };

typedef struct Allocation {
    struct Allocation *next;
    char *base;
    size_t bytes;
    enum cudaMemoryType type;
    Device *device;
} Allocation;

static Allocation *allocations;

static Allocation *allocation_holding(const void *address) {
    for (Allocation *allocation = allocations; allocation; allocation = allocation->next) {
        if ((uintptr_t)address - (uintptr_t)allocation->base < allocation->bytes)
            return allocation;
    }
    return NULL;
}

static enum cudaMemoryType memory_type(const void *address) {
    Allocation *allocation = allocation_holding(address);
    return allocation ? allocation->type : cudaMemoryTypeUnregistered;
}

static bool overruns(const void *address, size_t bytes) {
    Allocation *allocation = allocation_holding(address);
    return allocation && bytes > (size_t)(allocation->base + allocation->bytes - (const char *)address);
}

bool device_can_reach(const Device *device, const void *address, size_t bytes) {
    Allocation *allocation = allocation_holding(address);
    return allocation && !overruns(address, bytes) &&
           (allocation->type != cudaMemoryTypeDevice || allocation->device == device);
}

static Status allocate(void **address, size_t bytes, enum cudaMemoryType type) {
    LOCK_MODEL();
    Device *device;
    TRY(current_device(&device));
    TRY(check_unsafe_call());
    *address = NULL;
    if (bytes == 0)
        return cudaSuccess;
    size_t device_bytes = type == cudaMemoryTypeDevice ? bytes : 0;
    if (device_bytes > device->memory_bytes - device->allocated_bytes)
        return cudaErrorMemoryAllocation;
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        return cudaErrorMemoryAllocation;
    Allocation *allocation = malloc(sizeof *allocation);
    *allocation = (Allocation){allocations, base, bytes, type, device};
    allocations = allocation;
    device->allocated_bytes += device_bytes;
    *address = base;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **address, size_t bytes) { return allocate(address, bytes, cudaMemoryTypeDevice); }

cudaError_t cudaMallocManaged(void **address, size_t bytes, unsigned flags) {
    return allocate(address, bytes, cudaMemoryTypeManaged);
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags) {
    return allocate(address, bytes, cudaMemoryTypeHost);
}

cudaError_t cudaMallocHost(void **address, size_t bytes) { return cudaHostAlloc(address, bytes, 0); }

cudaError_t cudaFree(void *address) {
    LOCK_MODEL();
    Device *device;
    TRY(current_device(&device));
    if (!address)
        return cudaSuccess;
    Allocation *allocation = allocation_holding(address);
    if (!allocation || allocation->base != address)
        return cudaErrorInvalidValue;
    TRY(check_unsafe_call());
    TRY(wait_for_device(allocation->device));
    Allocation **link = &allocations;
    while (*link != allocation)
        link = &(*link)->next;
    *link = allocation->next;
    if (allocation->type == cudaMemoryTypeDevice)
        allocation->device->allocated_bytes -= allocation->bytes;
    munmap(allocation->base, allocation->bytes);
    free(allocation);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *address) { return cudaFree(address); }

cudaError_t cudaHostGetDevicePointer(void **device_address, void *address, unsigned flags) {
    LOCK_MODEL();
    *device_address = address;
    return memory_type(address) == cudaMemoryTypeHost ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    LOCK_MODEL();
    Device *device;
    TRY(current_device(&device));
    *total_bytes = device->memory_bytes;
    *free_bytes = *total_bytes > device->allocated_bytes ? *total_bytes - device->allocated_bytes : 0;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
    LOCK_MODEL();
    Allocation *allocation = allocation_holding(address);
    *attributes = (struct cudaPointerAttributes){
        .type = memory_type(address),
        .device = allocation ? device_ordinal(allocation->device) : cudaInvalidDeviceId,
        .devicePointer = allocation ? (void *)address : NULL,
        .hostPointer = memory_type(address) == cudaMemoryTypeDevice ? NULL : (void *)address,
    };
    return cudaSuccess;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    LOCK_MODEL();
    Allocation *allocation = allocation_holding((void *)address);
    if (!allocation)
        return CUDA_ERROR_INVALID_VALUE;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(CUdeviceptr *)value = address; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = device_ordinal(allocation->device); break;
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)value = allocation->device; break;
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

/* Whole pages of zeros go back to the kernel, so clearing a large buffer touches none of it. */
static void fill(char *target, int value, size_t bytes) {
    size_t lead = -(uintptr_t)target % PAGE_BYTES;
    if (value == 0 && bytes >= lead + PAGE_BYTES) {
        size_t pages = (bytes - lead) / PAGE_BYTES * PAGE_BYTES;
        memset(target, 0, lead);
        if (madvise(target + lead, pages, MADV_DONTNEED) == 0) {
            target += lead + pages;
            bytes -= lead + pages;
        }
    }
    memset(target, value, bytes);
}

/* A graph can outlive the memory that it writes to. */
static void finish_transfer(Work *work) {
    if (work->type == cudaGraphNodeTypeMemset && !allocation_holding(work->transfer.target))
        sticky_error = cudaErrorIllegalAddress;
    else if (work->transfer.source)
        memmove(work->transfer.target, work->transfer.source, work->transfer.bytes);
    else
        fill(work->transfer.target, work->transfer.value, work->transfer.bytes);
    stream_through_l2(work->stream->device, work->transfer.bytes);
}

static Status copy(void *target, const void *source, size_t bytes, cudaStream_t handle, bool asynchronous) {
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (bytes == 0)
        return cudaSuccess;
    if (!target || !source || overruns(target, bytes) || overruns(source, bytes))
        return cudaErrorInvalidValue;
    enum cudaMemoryType to = memory_type(target), from = memory_type(source);
    bool on_device = to == cudaMemoryTypeDevice && from == cudaMemoryTypeDevice;
    bool pageable = to == cudaMemoryTypeUnregistered || from == cudaMemoryTypeUnregistered;
    Time moving = on_device ? memory_time(stream->device, 2 * bytes) : (Time)(bytes / PCIE_BYTES_PER_NS);
    Work work = {
        .type = cudaGraphNodeTypeMemcpy,
        .duration = TRANSFER_LATENCY_NS + moving,
        .on_finish = finish_transfer,
        .transfer = {target, source, bytes, 0, to == cudaMemoryTypeDevice, from == cudaMemoryTypeDevice},
    };
    TRY(submit(stream, work));
    bool waits = pageable || (!asynchronous && !on_device);
    if (!waits || stream->capture)
        return cudaSuccess;
    if (to != cudaMemoryTypeUnregistered)
        return wait_for(end_of(stream));
    stream->device->copying = true;
    Status status = wait_for(end_of(stream));
    stream->device->copying = false;
    return status;
}

cudaError_t cudaMemcpy(void *target, const void *source, size_t bytes, enum cudaMemcpyKind kind) {
    return RUNTIME_CALL(cudaMemcpy_v3020, copy(target, source, bytes, NULL, false));
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t handle) {
    return RUNTIME_CALL(cudaMemcpyAsync_v3020, copy(target, source, bytes, handle, true));
}

cudaError_t cudaMemcpyPeer(void *target, int to, const void *source, int from, size_t bytes) {
    return RUNTIME_CALL(cudaMemcpyPeer_v4000, copy(target, source, bytes, NULL, false));
}

cudaError_t cudaMemcpyPeerAsync(void *target, int to, const void *source, int from, size_t bytes,
                                cudaStream_t handle) {
    return RUNTIME_CALL(cudaMemcpyPeerAsync_v4000, copy(target, source, bytes, handle, true));
}

static Status set(void *target, int value, size_t bytes, cudaStream_t handle) {
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (bytes == 0)
        return cudaSuccess;
    if (!allocation_holding(target) || overruns(target, bytes))
        return cudaErrorInvalidValue;
    Work work = {
        .type = cudaGraphNodeTypeMemset,
        .duration = TRANSFER_LATENCY_NS + memory_time(stream->device, bytes),
        .on_finish = finish_transfer,
        .transfer = {.target = target, .bytes = bytes, .value = value},
    };
    return submit(stream, work);
}

cudaError_t cudaMemsetAsync(void *target, int value, size_t bytes, cudaStream_t handle) {
    return RUNTIME_CALL(cudaMemsetAsync_v3020, set(target, value, bytes, handle));
}

cudaError_t cudaMemset(void *target, int value, size_t bytes) { return cudaMemsetAsync(target, value, bytes, NULL); }
