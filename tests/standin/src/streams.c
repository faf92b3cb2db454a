/* Streams, and the legacy default stream's ordering. Streams are never freed, so a stale handle is an error. */
#include <stdlib.h>

#include "standin.h"

static Stream *streams;
static __thread Stream *per_thread_streams[MAX_DEVICES];

Stream *new_stream(Device *device, unsigned flags) {
    Stream *stream = malloc(sizeof *stream);
    *stream = (Stream){.next = streams, .id = streams ? streams->id + 1 : 1, .device = device, .flags = flags};
    return streams = stream;
}

Status find_stream(cudaStream_t handle, Stream **stream) {
    Device *device;
    TRY(current_device(&device));
    if (!handle || handle == cudaStreamLegacy) {
        *stream = device->null_stream;
        return cudaSuccess;
    }
    if (handle == cudaStreamPerThread) {
        if (!per_thread_streams[device->index])
            per_thread_streams[device->index] = new_stream(device, cudaStreamDefault);
        handle = per_thread_streams[device->index];
    }
    for (*stream = streams; *stream; *stream = (*stream)->next) {
        if (*stream == handle && !handle->destroyed)
            return cudaSuccess;
    }
    return cudaErrorInvalidResourceHandle;
}

static bool is_blocking(const Stream *stream) { return !(stream->flags & cudaStreamNonBlocking); }

static void follow(Stream *stream, Stream *other) {
    Mark end = end_of(other);
    if (other == stream || reached(end))
        return;
    bool already = stream->head && stream->tail->after.stream == other && stream->tail->after.count == end.count;
    if (!already)
        enqueue(stream, (Work){.after = end});
}

/* The null stream follows every blocking stream of its device, and each of those follows the null stream. */
static void order_with_null_stream(Stream *stream) {
    Stream *null_stream = stream->device->null_stream;
    if (stream != null_stream) {
        if (is_blocking(stream))
            follow(stream, null_stream);
        return;
    }
    for (Stream *other = streams; other; other = other->next) {
        if (other->device == stream->device && is_blocking(other))
            follow(stream, other);
    }
}

Status submit(Stream *stream, Work work) {
    if (stream->capture)
        return capture_work(stream, work, NO_NODE);
    TRY(check_null_stream_use(stream));
    while (stream->device->copying)
        pause_unlocked();
    while (stream->head && stream->slots_taken >= settings.queue_depth)
        TRY(wait_for((Mark){stream, stream->finished + 1}));
    order_with_null_stream(stream);
    if (stream->device->gate)
        follow(stream, stream->device->gate);
    work.takes_slot = true;
    enqueue(stream, work);
    return cudaSuccess;
}

void follow_device(Stream *stream) {
    for (Stream *other = streams; other; other = other->next) {
        if (other->device == stream->device)
            follow(stream, other);
    }
}

Status wait_for_device(Device *device) {
    for (Stream *stream = streams; stream; stream = stream->next) {
        if (stream->device == device && stream->head)
            TRY(wait_for(end_of(stream)));
    }
    return sticky_error;
}

cudaError_t cudaDeviceSynchronize(void) {
    LOCK_MODEL();
    Device *device;
    TRY(current_device(&device));
    TRY(check_device_wait(device));
    return wait_for_device(device);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    LOCK_MODEL();
    Device *device;
    TRY(current_device(&device));
    *stream = new_stream(device, flags);
    (*stream)->priority = priority;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (stream != handle)
        return cudaErrorInvalidResourceHandle;
    stream->destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned *flags) {
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    *flags = stream->flags;
    return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int *priority) {
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    *priority = stream->priority;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

/* The point that a query or a synchronisation of the stream asks about. */
static Status find_end(cudaStream_t handle, Mark *end) {
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (stream->capture)
        return invalidate_capture(stream->capture, cudaErrorStreamCaptureUnsupported);
    TRY(check_null_stream_use(stream));
    if (stream == stream->device->null_stream)
        order_with_null_stream(stream);
    *end = end_of(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
    LOCK_MODEL();
    Mark end;
    TRY(find_end(handle, &end));
    return reached(end) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    LOCK_MODEL();
    Mark end;
    TRY(find_end(handle, &end));
    return wait_for(end);
}
