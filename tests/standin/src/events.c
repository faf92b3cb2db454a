/* Events. They are never freed, since queued work may still point at one that was destroyed. */
#include <stdlib.h>

#include "standin.h"

struct CUevent_st {
    Device *device;
    unsigned flags;
    bool destroyed;
    Mark mark; /* of the latest record; no stream until the first */
    Time timestamp;
    uint64_t capture_id; /* if the latest record was captured, and so only orders streams */
    int node;
};

static Status check_event(const Event *event) {
    TRY(sticky_error);
    return event && !event->destroyed ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    LOCK_MODEL();
    Device *device;
    TRY(current_device(&device));
    *event = malloc(sizeof **event);
    **event = (Event){.device = device, .flags = flags};
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    LOCK_MODEL();
    TRY(check_event(event));
    event->destroyed = true;
    return cudaSuccess;
}

/* The host cannot ask about an event that belongs to a capture. */
static Status check_readable(const Event *event) {
    TRY(check_event(event));
    Graph *graph = capture_with_id(event->capture_id);
    return graph ? invalidate_capture(graph, cudaErrorCapturedEvent) : cudaSuccess;
}

static void point_event_here(Work *work) {
    work->event->mark = end_of(work->stream);
    work->event->capture_id = 0;
}

static void follow_event(Work *work) { work->after = work->event->mark; }

static Status record_in_capture(Event *event, Stream *stream) {
    event->mark = (Mark){0};
    event->capture_id = stream->capture->id;
    event->node = stream->capture->node_count;
    return capture_work(stream, (Work){.type = cudaGraphNodeTypeEmpty}, NO_NODE);
}

/* Some timestamps lie 32 to 160 ns beside the grid, and most of those near it. */
static Time jitter(void) {
    if (!settings.timer_jitter || uniform() > settings.timer_jitter)
        return 0;
    Time ticks = 1 + (Time)(4.99 * uniform() * uniform());
    return (uniform() < 0.5 ? -FINE_STEP_NS : FINE_STEP_NS) * ticks;
}

static void stamp_event(Work *work) {
    Event *event = work->event;
    Time step = settings.timer_step_ns > 1 ? settings.timer_step_ns : 1;
    bool is_latest_record = event->mark.stream == work->stream && event->mark.count == work->stream->finished + 1;
    if (is_latest_record)
        event->timestamp = work->end - work->end % step + jitter();
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned flags) {
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    TRY(check_event(event));
    if (event->device != stream->device)
        return cudaErrorInvalidResourceHandle;
    bool external = flags & cudaEventRecordExternal;
    if (external && !stream->capture)
        return cudaErrorIllegalState;
    if (stream->capture && !external)
        return record_in_capture(event, stream);
    Work record = {
        .type = cudaGraphNodeTypeEventRecord,
        .duration = settings.event_floor_ns,
        .on_submit = point_event_here,
        .on_finish = stamp_event,
        .event = event,
    };
    return submit(stream, record);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
    return cudaEventRecordWithFlags(event, handle, cudaEventRecordDefault);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    TRY(check_event(event));
    Graph *graph = capture_with_id(event->capture_id);
    if (graph) {
        TRY(join_capture(stream, graph));
        return capture_work(stream, (Work){.type = cudaGraphNodeTypeEmpty}, event->node);
    }
    if (stream->capture && !(flags & cudaEventWaitExternal))
        return event->mark.stream ? invalidate_capture(stream->capture, cudaErrorStreamCaptureIsolation) : cudaSuccess;
    return submit(stream, (Work){.type = cudaGraphNodeTypeWaitEvent, .on_submit = follow_event, .event = event});
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    LOCK_MODEL();
    TRY(check_readable(event));
    TRY(check_unsafe_call());
    return reached(event->mark) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    LOCK_MODEL();
    TRY(check_readable(event));
    TRY(check_unsafe_call());
    return wait_for(event->mark);
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    LOCK_MODEL();
    TRY(check_readable(start));
    TRY(check_readable(end));
    bool timed = !((start->flags | end->flags) & cudaEventDisableTiming);
    if (!timed || !start->mark.stream || !end->mark.stream || start->device != end->device)
        return cudaErrorInvalidResourceHandle;
    if (!reached(start->mark) || !reached(end->mark))
        return cudaErrorNotReady;
    *milliseconds = (end->timestamp - start->timestamp) / 1e6;
    return cudaSuccess;
}
