/* NVML. No wheel has nvml.h, so the types here follow pynvml's. Devices keep their physical order. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "json.h"
#include "nvml_calls.h"

enum { NVML_CLOCK_MEMORY = 2, SW_POWER_CAP = 4, MAX_THREADS = 1024, MAX_INSTANCES = 7, PROCESS_BYTES = 512 << 20 };

typedef struct {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned gpu_instance, compute_instance;
} Process;

typedef struct {
    unsigned long long total, free, used;
} Memory;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} MemoryV2;

typedef struct {
    unsigned version, sensor;
    int celsius;
} Temperature;

typedef struct {
    unsigned gpu, memory;
} Utilization;

typedef struct {
    char short_address[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char address[32];
} PciInfo;

static const pid_t MPS_SERVER = (1 << 23) - 1;

static int init_count;
static Handle handles[MAX_DEVICES][1 + MAX_INSTANCES];
static pid_t metric_threads[MAX_THREADS];
static size_t metric_thread_count;

Status check_call(const char *name) {
    double refusal = 0;
    json_number(json_get(settings.nvml_missing, name), &refusal);
    return init_count ? (Status)refusal : NVML_UNINITIALIZED;
}

void note_thread(void) {
    static __thread bool noted;
    if (!noted && metric_thread_count < MAX_THREADS)
        metric_threads[metric_thread_count++] = gettid();
    noted = true;
}

size_t standin_nvml_threads(pid_t *out, size_t capacity) {
    LOCK_MODEL();
    for (size_t i = 0; i < capacity && i < metric_thread_count; i++)
        out[i] = metric_threads[i];
    return metric_thread_count;
}

/* Sensors and clocks belong to the card. */
Status check_card(const Handle *handle) {
    return handle->device->lost ? NVML_GPU_IS_LOST : handle->instance ? NVML_INVALID_ARGUMENT : NVML_SUCCESS;
}

/* Under MIG, memory and processes belong to the instance, and the card's totals need privileges. */
static Status check_owner(const Handle *handle) {
    if (handle->device->lost)
        return NVML_GPU_IS_LOST;
    return handle->device->mig[0] && !handle->instance ? NVML_NO_PERMISSION : NVML_SUCCESS;
}

static Status give_handle(Device *device, bool instance, Handle **handle) {
    if (!device)
        return NVML_NOT_FOUND;
    if (device->lost)
        return NVML_GPU_IS_LOST;
    *handle = &handles[device->index][instance];
    **handle = (Handle){device, instance, 0};
    return NVML_SUCCESS;
}

static Status give_text(const char *text, char *out, unsigned size) {
    return (unsigned)snprintf(out, size, "%s", text) < size ? NVML_SUCCESS : NVML_INSUFFICIENT_SIZE;
}

Status give_number(double value, unsigned *out) {
    *out = value;
    return NVML_SUCCESS;
}

/* ---- The library ---- */

Status nvmlInitWithFlags(unsigned flags) {
    LOCK_MODEL();
    if (!settings.nvml)
        return NVML_DRIVER_NOT_LOADED;
    init_count++;
    return NVML_SUCCESS;
}

Status nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

Status nvmlShutdown(void) {
    CALL();
    init_count--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(Status status) { return "Stand-in error"; }

Status nvmlSystemGetDriverVersion(char *version, unsigned size) {
    CALL();
    return give_text("580.00.00", version, size);
}

Status nvmlSystemGetCudaDriverVersion_v2(unsigned *version) {
    CALL();
    return give_number(DRIVER_VERSION, version);
}

Status nvmlSystemGetCudaDriverVersion(unsigned *version) { return nvmlSystemGetCudaDriverVersion_v2(version); }

/* ---- Finding and identifying devices ---- */

Status nvmlDeviceGetCount_v2(unsigned *count) {
    CALL();
    return give_number(device_count, count);
}

Status nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle **handle) {
    CALL();
    return index < (unsigned)device_count ? give_handle(&devices[index], false, handle) : NVML_INVALID_ARGUMENT;
}

Status nvmlDeviceGetHandleByPciBusId_v2(const char *address, Handle **handle) {
    CALL();
    return give_handle(device_at_pci_address(address), false, handle);
}

Status nvmlDeviceGetHandleByUUID(const char *uuid, Handle **handle) {
    CALL();
    for (int i = 0; i < device_count; i++) {
        bool instance = devices[i].mig[0] && uuid[0] == 'M';
        char text[UUID_TEXT_SIZE];
        uuid_text(&devices[i], instance, text);
        if (strcmp(text, uuid) == 0)
            return give_handle(&devices[i], instance, handle);
    }
    return NVML_NOT_FOUND;
}

Status nvmlDeviceGetIndex(Handle *handle, unsigned *index) {
    CALL();
    return give_number(handle->instance ? 0 : handle->device->index, index);
}

Status nvmlDeviceGetName(Handle *handle, char *name, unsigned size) {
    CALL();
    char full_name[NAME_SIZE];
    cuda_name(handle->device, full_name, sizeof full_name);
    if (handle->sibling)
        snprintf(full_name, sizeof full_name, "%s MIG 1g.10gb", handle->device->name);
    return give_text(handle->instance ? full_name : handle->device->name, name, size);
}

Status nvmlDeviceGetUUID(Handle *handle, char *uuid, unsigned size) {
    CALL();
    char text[UUID_TEXT_SIZE];
    uuid_text(handle->device, handle->instance, text);
    if (handle->sibling)
        memset(text + strlen("MIG-"), '0' + handle->sibling, 8);
    return give_text(text, uuid, size);
}

Status nvmlDeviceGetPciInfo_v3(Handle *handle, PciInfo *info) {
    CALL();
    TRY(check_card(handle));
    unsigned char bus = pci_bus(handle->device);
    *info = (PciInfo){.bus = bus};
    snprintf(info->short_address, sizeof info->short_address, "0000:%02X:00.0", bus);
    snprintf(info->address, sizeof info->address, "00000000:%02X:00.0", bus);
    return NVML_SUCCESS;
}

Status nvmlDeviceGetComputeMode(Handle *handle, unsigned *mode) {
    CALL();
    TRY(check_card(handle));
    return give_number(handle->device->exclusive ? cudaComputeModeExclusiveProcess : cudaComputeModeDefault, mode);
}

Status nvmlDeviceGetPersistenceMode(Handle *handle, unsigned *enabled) {
    CALL();
    TRY(check_card(handle));
    return give_number(1, enabled);
}

/* ---- MIG: a partitioned card has one instance that CUDA sees, and idle siblings in the last slots ---- */

Status nvmlDeviceGetMigMode(Handle *handle, unsigned *current, unsigned *pending) {
    CALL();
    TRY(check_card(handle));
    *current = *pending = handle->device->mig[0] != '\0';
    return NVML_SUCCESS;
}

Status nvmlDeviceIsMigDeviceHandle(Handle *handle, unsigned *is_instance) {
    CALL();
    return give_number(handle->instance, is_instance);
}

Status nvmlDeviceGetMaxMigDeviceCount(Handle *handle, unsigned *count) {
    CALL();
    return give_number(MAX_INSTANCES, count);
}

Status nvmlDeviceGetMigDeviceHandleByIndex(Handle *handle, unsigned index, Handle **instance) {
    CALL();
    TRY(check_card(handle));
    Device *device = handle->device;
    if (device->mig[0] && index && index < MAX_INSTANCES && MAX_INSTANCES - index <= device->mig_siblings) {
        *instance = &handles[device->index][1 + index];
        **instance = (Handle){device, true, index};
        return NVML_SUCCESS;
    }
    return give_handle(handle->device->mig[0] && index == 0 ? handle->device : NULL, true, instance);
}

Status nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Handle *handle, Handle **card) {
    CALL();
    return handle->instance ? give_handle(handle->device, false, card) : NVML_INVALID_ARGUMENT;
}

/* ---- Metrics ---- */

Status nvmlDeviceGetClockInfo(Handle *handle, int clock, unsigned *mhz) {
    METRIC(check_card(handle));
    Device *device = handle->device;
    return give_number(clock == NVML_CLOCK_MEMORY ? device->memory_clock_mhz : reported_clock(device), mhz);
}

Status nvmlDeviceGetMaxClockInfo(Handle *handle, int clock, unsigned *mhz) {
    METRIC(check_card(handle));
    Device *device = handle->device;
    return give_number(clock == NVML_CLOCK_MEMORY ? device->memory_clock_mhz : device->max_sm_clock_mhz, mhz);
}

Status nvmlDeviceGetTemperature(Handle *handle, int sensor, unsigned *celsius) {
    METRIC(check_card(handle));
    return give_number(handle->device->temperature_c, celsius);
}

Status nvmlDeviceGetTemperatureV(Handle *handle, Temperature *temperature) {
    METRIC(check_card(handle));
    temperature->celsius = handle->device->temperature_c;
    return NVML_SUCCESS;
}

Status nvmlDeviceGetPowerUsage(Handle *handle, unsigned *milliwatts) {
    METRIC(check_card(handle));
    return give_number(handle->device->power_w * 1000, milliwatts);
}

Status nvmlDeviceGetEnforcedPowerLimit(Handle *handle, unsigned *milliwatts) {
    METRIC(check_card(handle));
    return give_number(handle->device->power_limit_w * 1000, milliwatts);
}

Status nvmlDeviceGetPowerManagementLimit(Handle *handle, unsigned *milliwatts) {
    METRIC(check_card(handle));
    return give_number(handle->device->power_limit_w * 1000, milliwatts);
}

static unsigned long long clock_reasons(const Device *device) {
    return (unsigned long long)device->throttle | (reports_power_cap(device) ? SW_POWER_CAP : 0);
}

Status nvmlDeviceGetCurrentClocksEventReasons(Handle *handle, unsigned long long *reasons) {
    METRIC(check_card(handle));
    *reasons = clock_reasons(handle->device);
    return NVML_SUCCESS;
}

Status nvmlDeviceGetCurrentClocksThrottleReasons(Handle *handle, unsigned long long *reasons) {
    METRIC(check_card(handle));
    *reasons = clock_reasons(handle->device);
    return NVML_SUCCESS;
}

Status nvmlDeviceGetUtilizationRates(Handle *handle, Utilization *percent) {
    METRIC(check_card(handle));
    if (handle->device->mig[0])
        return NVML_NOT_SUPPORTED;
    *percent = (Utilization){handle->device->utilization, handle->device->utilization / 2};
    return NVML_SUCCESS;
}

static Memory memory_of(const Handle *handle) {
    if (handle->sibling)
        return (Memory){10ull << 30, 10ull << 30, 0};
    const Device *device = handle->device;
    pid_t pids[MAX_PROCESSES];
    unsigned long long total = device->memory_bytes;
    unsigned long long used = device->allocated_bytes + (size_t)list_processes(device, pids) * PROCESS_BYTES;
    used = used < total ? used : total;
    return (Memory){total, total - used, used};
}

Status nvmlDeviceGetMemoryInfo(Handle *handle, Memory *memory) {
    METRIC(check_owner(handle));
    *memory = memory_of(handle);
    return NVML_SUCCESS;
}

Status nvmlDeviceGetMemoryInfo_v2(Handle *handle, MemoryV2 *out) {
    METRIC(check_owner(handle));
    Memory memory = memory_of(handle);
    *out = (MemoryV2){out->version, memory.total, 0, memory.free, memory.used};
    return NVML_SUCCESS;
}

/* Under MPS, the server is the only compute process, and all others are its clients. */
static Status give_processes(const Handle *handle, bool clients, unsigned *count, Process *processes) {
    pid_t pids[MAX_PROCESSES] = {MPS_SERVER};
    unsigned capacity = *count, instance = handle->instance ? 0 : UINT32_MAX;
    bool mps = handle->device->mps;
    *count = handle->sibling ? 0 : mps == clients ? list_processes(handle->device, pids) : mps;
    if (*count > capacity)
        return NVML_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++)
        processes[i] = (Process){pids[i], PROCESS_BYTES, instance, instance};
    return NVML_SUCCESS;
}

Status nvmlDeviceGetComputeRunningProcesses_v3(Handle *handle, unsigned *count, Process *processes) {
    METRIC(check_owner(handle));
    return give_processes(handle, false, count, processes);
}

Status nvmlDeviceGetMPSComputeRunningProcesses_v3(Handle *handle, unsigned *count, Process *processes) {
    METRIC(check_owner(handle));
    return give_processes(handle, true, count, processes);
}

Status nvmlSystemGetProcessName(unsigned pid, char *name, unsigned size) {
    CALL();
    return give_text((pid_t)pid == MPS_SERVER ? "nvidia-cuda-mps-server" : "python", name, size);
}

Status nvmlDeviceGetGraphicsRunningProcesses_v3(Handle *handle, unsigned *count, Process *processes) {
    METRIC(check_owner(handle));
    return give_number(0, count);
}

/* ---- Torch refuses NVML unless these exist ---- */

Status nvmlDeviceGetComputeRunningProcesses(Handle *handle, unsigned *count, void *processes) {
    return give_number(0, count);
}

Status nvmlDeviceGetGpuFabricInfoV(void) { return NVML_NOT_SUPPORTED; }
Status nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NVML_NOT_SUPPORTED; }
Status nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NVML_NOT_SUPPORTED; }
