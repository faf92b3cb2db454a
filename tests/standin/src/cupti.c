/* CUPTI's activity records. They pile up here, and go out in the client's buffers when it flushes. */
#include <cupti_activity.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "elf_image.h"
#include "standin.h"

/* CUPTI's clock is its own, so that a client which mixes it with one of the host's goes visibly wrong. */
static const Time EPOCH_NS = 1000000000000000;

typedef union {
    CUpti_ActivityKind kind;
    CUpti_ActivityAPI call;
    CUpti_ActivityKernel10 kernel;
    CUpti_ActivityMemcpy6 copy;
    CUpti_ActivityMemset4 memset;
} Record;

static struct {
    bool subscribed, enabled[CUPTI_ACTIVITY_KIND_COUNT];
    CUpti_CallbackFunc callback;
    void *callback_data;
    bool calls_back, reports_modules;
    CUpti_BuffersCallbackRequestFunc request;
    CUpti_BuffersCallbackCompleteFunc complete;
    Record *records;
    size_t count, capacity, dropped;
    uint32_t last_correlation;
} client;

__thread uint32_t current_correlation;
static __thread bool in_exit_callback;
static bool finalized_before;

static Time stamp(Time time) { return EPOCH_NS + (Time)settings.cupti_skew_ns + time; }

static void keep(Record record) {
    if (!client.enabled[record.kind] || settings.cupti_silent)
        return;
    if (settings.cupti_dropped > 0) {
        settings.cupti_dropped--;
        client.dropped++;
        return;
    }
    if (client.count == client.capacity) {
        client.capacity = 2 * client.capacity + 64;
        client.records = realloc(client.records, client.capacity * sizeof(Record));
    }
    client.records[client.count++] = record;
}

Time enter_call(void) {
    if (current_correlation || !client.request)
        return 0;
    LOCK_MODEL();
    current_correlation = ++client.last_correlation;
    return now_ns();
}

Status leave_call(Time entered, bool runtime, uint32_t id, Status status) {
    if (!entered)
        return status;
    LOCK_MODEL();
    keep((Record){.call = {.kind = runtime ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER,
                           .cbid = id,
                           .start = stamp(entered),
                           .end = stamp(now_ns()),
                           .processId = getpid(),
                           .threadId = gettid(),
                           .correlationId = current_correlation,
                           .returnValue = status}});
    current_correlation = 0;
    return status;
}

/* CUPTI 13.0's release notes say only that the id is wrong. Here it is that of the call before. */
static uint32_t correlation_of(const Work *work) {
    return work->correlation - (work->in_graph && finalized_before && settings.cupti_wrong_graph_ids);
}

/* The fields that the records of kernels, copies and memsets have in common. */
#define PLACE(work)                                                                                            \
    .start = stamp(work->start), .end = stamp(work->end), .deviceId = device_ordinal(work->stream->device), \
    .streamId = work->stream->id, .correlationId = correlation_of(work), .graphId = work->in_graph

static void record_kernel(const Work *work) {
    const Launch *launch = &work->kernel.launch;
    Record record = {.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                PLACE(work),
                                .name = launch->kernel,
                                .registersPerThread = work->kernel.registers,
                                .staticSharedMemory = work->kernel.static_shared_bytes,
                                .dynamicSharedMemory = launch->shared_mem,
                                .localMemoryPerThread = work->kernel.local_bytes,
                                .gridX = launch->grid[0],
                                .gridY = launch->grid[1],
                                .gridZ = launch->grid[2],
                                .blockX = launch->block[0],
                                .blockY = launch->block[1],
                                .blockZ = launch->block[2]}};
    if (work->kernel.profile->untimed)
        record.kernel.start = record.kernel.end = 0;
    if (!work->kernel.profile->unrecorded)
        keep(record);
}

static uint8_t copy_kind(const Work *work) {
    if (work->transfer.from_device)
        return work->transfer.to_device ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOD : CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
    return work->transfer.to_device ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD : CUPTI_ACTIVITY_MEMCPY_KIND_HTOH;
}

void record_activity(const Work *work) {
    if (!work->correlation || !work->on_finish)
        return;
    size_t bytes = work->transfer.bytes;
    if (work->type == cudaGraphNodeTypeKernel)
        record_kernel(work);
    else if (work->type == cudaGraphNodeTypeMemcpy)
        keep((Record){
            .copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY, PLACE(work), .bytes = bytes, .copyKind = copy_kind(work)}});
    else if (work->type == cudaGraphNodeTypeMemset)
        keep((Record){.memset = {.kind = CUPTI_ACTIVITY_KIND_MEMSET, PLACE(work), .bytes = bytes}});
}

/* The callback runs without the lock. */
void call_back(uint32_t driver_call, bool at_exit) {
    if (!client.calls_back)
        return;
    CUpti_CallbackData data = {.callbackSite = at_exit ? CUPTI_API_EXIT : CUPTI_API_ENTER, .functionName = ""};
    in_exit_callback = at_exit;
    client.callback(client.callback_data, CUPTI_CB_DOMAIN_DRIVER_API, driver_call, &data);
    in_exit_callback = false;
}

/* At every launch, with the whole cubin. The callback runs without the lock. */
void call_back_module(const Function *launched) {
    if (!client.reports_modules || !launched || !launched->cubin)
        return;
    CUpti_ModuleResourceData module = {launched->module_id, elf_size(launched->cubin), launched->cubin};
    CUpti_ResourceData data = {.resourceDescriptor = &module};
    client.callback(client.callback_data, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_PROFILED, &data);
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
    LOCK_MODEL();
    if (!client.subscribed || subscriber != (CUpti_SubscriberHandle)&client)
        return CUPTI_ERROR_INVALID_PARAMETER;
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
        if (id == CUPTI_CBID_RESOURCE_MODULE_PROFILED)
            client.reports_modules = enable;
        return CUPTI_SUCCESS;
    }
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API || id != CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize)
        return CUPTI_ERROR_NOT_SUPPORTED;
    client.calls_back = enable;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback, void *data) {
    LOCK_MODEL();
    if (client.subscribed || settings.cupti_taken)
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    client.subscribed = true;
    client.callback = callback;
    client.callback_data = data;
    *subscriber = (CUpti_SubscriberHandle)&client;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback, void *data,
                              CUpti_SubscriberParams *parameters) {
    return cuptiSubscribe(subscriber, callback, data);
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
    LOCK_MODEL();
    if (!client.subscribed || subscriber != (CUpti_SubscriberHandle)&client)
        return CUPTI_ERROR_INVALID_PARAMETER;
    client.subscribed = client.calls_back = client.reports_modules = false;
    return CUPTI_SUCCESS;
}

/* The header allows it at the exit of a call, or with all work finished. It does not say what happens otherwise. */
CUptiResult cuptiFinalize(void) {
    LOCK_MODEL();
    if (!in_exit_callback && any_work_unfinished())
        sticky_error = cudaErrorUnknown;
    free(client.records);
    memset(&client, 0, sizeof client);
    finalized_before = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *timestamp) {
    *timestamp = EPOCH_NS + now_ns();
    return CUPTI_SUCCESS;
}

static CUptiResult set_enabled(CUpti_ActivityKind kind, bool enabled) {
    LOCK_MODEL();
    if (kind >= CUPTI_ACTIVITY_KIND_COUNT)
        return CUPTI_ERROR_INVALID_KIND;
    client.enabled[kind] = enabled;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return set_enabled(kind, true); }

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return set_enabled(kind, false); }

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    LOCK_MODEL();
    client.request = request;
    client.complete = complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) {
    LOCK_MODEL();
    *dropped = client.dropped;
    client.dropped = 0;
    return CUPTI_SUCCESS;
}

static Record *take_records(size_t *count) {
    LOCK_MODEL();
    Record *records = client.records;
    *count = client.count;
    client.records = NULL;
    client.count = client.capacity = 0;
    return records;
}

/* It waits for nothing, so work that has not finished is left out. The callbacks run without the lock. */
CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    if (!client.request)
        return CUPTI_ERROR_INVALID_OPERATION;
    size_t left;
    Record *records = take_records(&left);
    for (Record *next = records; left;) {
        uint8_t *buffer = NULL;
        size_t size = 0, most = 0;
        client.request(&buffer, &size, &most);
        size_t count = size / sizeof(Record) < left ? size / sizeof(Record) : left;
        if (!buffer || !count)
            break;
        memcpy(buffer, next, count * sizeof(Record));
        client.complete(NULL, 0, buffer, size, count * sizeof(Record));
        next += count;
        left -= count;
    }
    free(records);
    LOCK_MODEL();
    client.dropped += left;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid_bytes, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(Record) : buffer;
    if (next >= buffer + valid_bytes)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}
