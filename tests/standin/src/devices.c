/* The devices: which are visible, what they are called, their contexts and their L2. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

enum { MAX_CONTEXT_DEPTH = 32 };

Device devices[MAX_DEVICES];
int device_count;
Status sticky_error;

static Device *visible[MAX_DEVICES];
static int visible_total = -1;
static bool forked;
static __thread int thread_ordinal;
static __thread Device *thread_context, *pushed_over[MAX_CONTEXT_DEPTH];
static __thread int context_depth;

void cuda_name(const Device *device, char *out, size_t size) {
    snprintf(out, size, "%s%s%s", device->name, device->mig[0] ? " MIG " : "", device->mig);
}

void uuid_text(const Device *device, bool instance, char out[UUID_TEXT_SIZE]) {
    const CUuuid *uuid = instance ? &device->mig_uuid : &device->uuid;
    out = stpcpy(out, instance ? "MIG" : "GPU");
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        out += sprintf(out, "%s%02hhx", starts_group ? "-" : "", (unsigned char)uuid->bytes[i]);
    }
}

int pci_bus(const Device *device) { return 0x18 + 0x13 * device->index; }

Device *device_at_pci_address(const char *address) {
    unsigned domain, bus, slot;
    if (sscanf(address, "%x:%x:%x", &domain, &bus, &slot) != 3 || domain || slot)
        return NULL;
    for (int i = 0; i < device_count; i++) {
        if (pci_bus(&devices[i]) == (int)bus)
            return &devices[i];
    }
    return NULL;
}

/* An entry of CUDA_VISIBLE_DEVICES is an index, or a UUID or the start of one. */
static Device *device_for_entry(const char *entry) {
    char *end;
    long index = strtol(entry, &end, 10);
    if (end != entry)
        return index >= 0 && index < device_count ? &devices[index] : NULL;
    for (int i = 0; i < device_count; i++) {
        char text[UUID_TEXT_SIZE];
        uuid_text(&devices[i], devices[i].mig[0] && entry[0] == 'M', text);
        if (strlen(entry) > 4 && strncmp(text, entry, strlen(entry)) == 0)
            return &devices[i];
    }
    return NULL;
}

/* As in the driver, the variable is read once, and its first bad entry ends the list. */
static void choose_visible_devices(void) {
    visible_total = 0;
    const char *variable = getenv("CUDA_VISIBLE_DEVICES");
    if (!variable) {
        for (int i = 0; i < device_count; i++)
            visible[visible_total++] = &devices[i];
        return;
    }
    char *entries = strdup(variable), *rest = entries, *entry;
    Device *device;
    while ((entry = strsep(&rest, ",")) && (device = device_for_entry(entry)) && device_ordinal(device) < 0)
        visible[visible_total++] = device;
    free(entries);
}

static void refuse_in_forked_child(void) {
    forked = true;
    sticky_error = cudaErrorInitializationError;
}

bool driver_initialized(void) { return visible_total > 0; }

Status visible_count(int *count) {
    if (forked)
        return cudaErrorInitializationError;
    if (visible_total < 0) {
        choose_visible_devices();
        pthread_atfork(NULL, NULL, refuse_in_forked_child);
    }
    *count = visible_total;
    return visible_total ? cudaSuccess : cudaErrorNoDevice;
}

Status visible_device(int ordinal, Device **device) {
    int count;
    TRY(visible_count(&count));
    if (ordinal < 0 || ordinal >= count)
        return cudaErrorInvalidDevice;
    *device = visible[ordinal];
    return cudaSuccess;
}

int device_ordinal(const Device *device) {
    for (int i = 0; i < visible_total; i++) {
        if (visible[i] == device)
            return i;
    }
    return -1;
}

Status open_context(Device *device) {
    if (device->has_context)
        return cudaSuccess;
    if (!register_process(device))
        return cudaErrorDevicesUnavailable;
    device->has_context = true;
    device->null_stream = new_stream(device, cudaStreamDefault);
    return cudaSuccess;
}

Status current_device(Device **device) {
    TRY(visible_device(thread_ordinal, device));
    TRY(open_context(*device));
    thread_context = *device;
    return sticky_error;
}

/* Memory moves at 80% of the peak that the device's attributes imply. */
Time memory_time(const Device *device, size_t bytes) {
    double peak_bytes_per_ns = 2 * device->memory_clock_mhz * 1e-3 * MEMORY_BUS_BITS / 8;
    return bytes / (0.8 * peak_bytes_per_ns);
}

void stream_through_l2(Device *device, size_t bytes) {
    if (bytes >= device->l2_bytes && !device->persisting_l2)
        device->l2_generation++;
}

cudaError_t cudaCtxResetPersistingL2Cache(void) {
    LOCK_MODEL();
    Device *device;
    TRY(current_device(&device));
    device->persisting_l2 = false;
    return cudaSuccess;
}

CUresult cuCtxResetPersistingL2Cache(void) {
    return thread_context ? (CUresult)cudaCtxResetPersistingL2Cache() : CUDA_ERROR_INVALID_CONTEXT;
}

cudaError_t cudaGetDeviceCount(int *count) {
    LOCK_MODEL();
    return visible_count(count);
}

cudaError_t cudaGetDevice(int *ordinal) {
    int count;
    *ordinal = thread_ordinal;
    return cudaGetDeviceCount(&count);
}

cudaError_t cudaSetDevice(int ordinal) {
    LOCK_MODEL();
    Device *device;
    TRY(visible_device(ordinal, &device));
    TRY(open_context(device));
    thread_ordinal = ordinal;
    thread_context = device;
    return cudaSuccess;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = thread_context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    thread_context = context;
    if (context)
        thread_ordinal = device_ordinal(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    if (!context || context_depth == MAX_CONTEXT_DEPTH)
        return CUDA_ERROR_INVALID_VALUE;
    pushed_over[context_depth++] = thread_context;
    return cuCtxSetCurrent(context);
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    if (!thread_context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context)
        *context = thread_context;
    return cuCtxSetCurrent(context_depth ? pushed_over[--context_depth] : NULL);
}

CUresult cuCtxGetDevice(CUdevice *ordinal) {
    *ordinal = thread_ordinal;
    return thread_context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal) {
    LOCK_MODEL();
    TRY(visible_device(ordinal, context));
    return open_context(*context);
}

/* A context lasts as long as its process. */
CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) { return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active) {
    LOCK_MODEL();
    Device *device;
    TRY(visible_device(ordinal, &device));
    *flags = 0;
    *active = device->has_context;
    return CUDA_SUCCESS;
}
