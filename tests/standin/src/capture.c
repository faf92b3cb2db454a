/* Stream capture, and the calls that invalidate it. */
#include <stdlib.h>
#include <unistd.h>

#include "standin.h"

static const cudaGraphEdgeData PLAIN_EDGE;
static Graph *capturing;
static uint64_t last_id;
static __thread enum cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

Graph *capture_with_id(uint64_t id) {
    Graph *graph = capturing;
    while (graph && graph->id != id)
        graph = graph->next_capturing;
    return graph;
}

Status invalidate_capture(Graph *graph, Status error) {
    graph->invalidated = true;
    return error;
}

Status check_unsafe_call(void) {
    if (thread_mode == cudaStreamCaptureModeRelaxed)
        return cudaSuccess;
    for (Graph *graph = capturing; graph; graph = graph->next_capturing) {
        bool own = graph->thread == gettid() && graph->mode != cudaStreamCaptureModeRelaxed;
        bool global = graph->mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
        if (own || global)
            return invalidate_capture(graph, cudaErrorStreamCaptureUnsupported);
    }
    return cudaSuccess;
}

Status check_device_wait(const Device *device) {
    for (Graph *graph = capturing; graph; graph = graph->next_capturing) {
        if (graph->lanes[0]->device == device)
            return invalidate_capture(graph, cudaErrorStreamCaptureUnsupported);
    }
    return cudaSuccess;
}

Status check_null_stream_use(const Stream *stream) {
    for (Graph *graph = capturing; graph; graph = graph->next_capturing) {
        for (int lane = 0; lane < graph->lane_count; lane++) {
            const Stream *captured = graph->lanes[lane];
            if (stream == captured->device->null_stream && !(captured->flags & cudaStreamNonBlocking))
                return invalidate_capture(graph, cudaErrorStreamCaptureImplicit);
        }
    }
    return cudaSuccess;
}

Status join_capture(Stream *stream, Graph *graph) {
    if (stream->capture)
        return stream->capture == graph ? cudaSuccess : invalidate_capture(graph, cudaErrorStreamCaptureMerge);
    if (stream == stream->device->null_stream || graph->lane_count == MAX_LANES)
        return invalidate_capture(graph, cudaErrorStreamCaptureUnsupported);
    stream->capture = graph;
    stream->lane = graph->lane_count++;
    graph->lanes[stream->lane] = stream;
    return cudaSuccess;
}

Status capture_work(Stream *stream, Work work, int after) {
    Graph *graph = stream->capture;
    if (graph->invalidated)
        return cudaErrorStreamCaptureInvalidated;
    graph->nodes = realloc(graph->nodes, (graph->node_count + 1) * sizeof(Node));
    graph->nodes[graph->node_count++] = (Node){work, stream->lane, after, false};
    return cudaSuccess;
}

/* Walks back from the end, noting for each lane the last node that lane 0 ends up waiting for. */
static bool all_work_rejoins(const Graph *graph) {
    int awaited[MAX_LANES];
    for (int lane = 0; lane < graph->lane_count; lane++)
        awaited[lane] = lane == 0 ? graph->node_count : NO_NODE;
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const Node *node = &graph->nodes[i];
        if (i > awaited[node->lane]) {
            if (node->work.type != cudaGraphNodeTypeEmpty)
                return false;
        } else if (node->after != NO_NODE && node->after > awaited[graph->nodes[node->after].lane]) {
            awaited[graph->nodes[node->after].lane] = node->after;
        }
    }
    return true;
}

static Status begin_capture(cudaStream_t handle, enum cudaStreamCaptureMode mode) {
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (stream == stream->device->null_stream)
        return cudaErrorStreamCaptureUnsupported;
    if (stream->capture)
        return cudaErrorIllegalState;
    Graph *graph = malloc(sizeof *graph);
    *graph = (Graph){.next_capturing = capturing, .mode = mode, .thread = gettid(), .id = ++last_id};
    capturing = graph;
    return join_capture(stream, graph);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, enum cudaStreamCaptureMode mode) {
    return RUNTIME_CALL(cudaStreamBeginCapture_v10000, begin_capture(handle, mode));
}

static Status end_capture(cudaStream_t handle, cudaGraph_t *out) {
    LOCK_MODEL();
    Stream *stream;
    *out = NULL;
    TRY(find_stream(handle, &stream));
    Graph *graph = stream->capture;
    if (!graph)
        return cudaErrorIllegalState;
    if (stream->lane != 0)
        return invalidate_capture(graph, cudaErrorStreamCaptureUnmatched);

    Graph **link = &capturing;
    while (*link != graph)
        link = &(*link)->next_capturing;
    *link = graph->next_capturing;
    for (int lane = 0; lane < graph->lane_count; lane++)
        graph->lanes[lane]->capture = NULL;

    if (graph->invalidated || !all_work_rejoins(graph)) {
        Status error = graph->invalidated ? cudaErrorStreamCaptureInvalidated : cudaErrorStreamCaptureUnjoined;
        cudaGraphDestroy(graph);
        return error;
    }
    *out = graph;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *out) {
    return RUNTIME_CALL(cudaStreamEndCapture_v10000, end_capture(handle, out));
}

/* What the stream's next node will follow, or NULL at the start of a capture. */
static Node *last_node(const Stream *stream) {
    for (int i = stream->capture ? stream->capture->node_count - 1 : NO_NODE; i >= 0; i--) {
        if (stream->capture->nodes[i].lane == stream->lane)
            return &stream->capture->nodes[i];
    }
    return NULL;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *out, const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *dependency_count) {
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    Graph *graph = stream->capture;
    *status = cudaStreamCaptureStatusNone;
    if (graph)
        *status = graph->invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    if (id)
        *id = graph ? graph->id : 0;
    if (out)
        *out = graph;
    stream->dependency = last_node(stream);
    if (dependencies)
        *dependencies = &stream->dependency;
    if (edges)
        *edges = &PLAIN_EDGE;
    if (dependency_count)
        *dependency_count = stream->dependency != NULL;
    return cudaSuccess;
}

/* A lane is a chain, so the only node that can be added is one that follows the end of a lane. It joins the graph
 * when that lane's stream is made to depend on it. */
CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count) {
    LOCK_MODEL();
    if (!node || !graph || (count && !dependencies))
        return CUDA_ERROR_INVALID_VALUE;
    if (count > 1)
        return CUDA_ERROR_NOT_SUPPORTED;
    graph->loose_node = (Node){.after = count ? dependencies[0] - graph->nodes : NO_NODE, .added = true};
    *node = &graph->loose_node;
    return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies_v2(CUstream handle, CUgraphNode *dependencies, const CUgraphEdgeData *edges,
                                              size_t count, unsigned flags) {
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    Graph *graph = stream->capture;
    if (!graph)
        return CUDA_ERROR_ILLEGAL_STATE;
    Node *last = last_node(stream), *loose = &graph->loose_node;
    bool extends_lane = loose->added && loose->after == (last ? last - graph->nodes : NO_NODE);
    if (flags != CU_STREAM_SET_CAPTURE_DEPENDENCIES || count != 1 || dependencies[0] != loose || !extends_lane)
        return CUDA_ERROR_NOT_SUPPORTED;
    TRY(capture_work(stream, (Work){.type = cudaGraphNodeTypeEmpty}, NO_NODE));
    last_node(stream)->added = true;
    loose->added = false;
    return CUDA_SUCCESS;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, enum cudaStreamCaptureStatus *status) {
    return cudaStreamGetCaptureInfo(handle, status, NULL, NULL, NULL, NULL, NULL);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    enum cudaStreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return cudaSuccess;
}
