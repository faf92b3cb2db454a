/* Captured graphs. A replay costs the host one launch and takes one slot of the queue, whatever its size. */
#include <stdlib.h>

#include "standin.h"

struct CUgraphExec_st {
    Node *nodes;
    Mark *ends; /* of each node, in the latest replay */
    int node_count;
    Stream *lanes[MAX_LANES]; /* private streams, except that lane 0 is the stream of the launch */
    Mark previous_replay;
};

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    if (!graph)
        return cudaErrorInvalidValue;
    free(graph->nodes);
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    if (!graph)
        return cudaErrorInvalidValue;
    size_t found = 0;
    for (int i = 0; i < graph->node_count && (!nodes || found < *count); i++) {
        if (graph->nodes[i].work.type == cudaGraphNodeTypeEmpty && !graph->nodes[i].added)
            continue;
        if (nodes)
            nodes[found] = &graph->nodes[i];
        found++;
    }
    *count = found;
    return cudaSuccess;
}

cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, enum cudaGraphNodeType *type) {
    *type = node->work.type;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags) {
    LOCK_MODEL();
    TRY(sticky_error);
    if (!graph)
        return cudaErrorInvalidValue;
    cudaGraphExec_t executable = *out = calloc(1, sizeof **out);
    executable->node_count = graph->node_count;
    executable->nodes = calloc(graph->node_count, sizeof(Node));
    executable->ends = calloc(graph->node_count, sizeof(Mark));
    for (int i = 0; i < graph->node_count; i++)
        executable->nodes[i] = graph->nodes[i];
    for (int lane = 1; lane < graph->lane_count; lane++)
        executable->lanes[lane] = new_stream(graph->lanes[lane]->device, cudaStreamNonBlocking);
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags) {
    return cudaGraphInstantiate(out, graph, flags);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    if (!executable)
        return cudaErrorInvalidValue;
    free(executable->nodes);
    free(executable->ends);
    free(executable);
    return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t handle) { return cudaSuccess; }

static Status replay(cudaGraphExec_t executable, cudaStream_t handle) {
    spend_host_time(settings.launch_delay_ns);
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (stream->capture)
        return invalidate_capture(stream->capture, cudaErrorStreamCaptureUnsupported);
    TRY(submit(stream, (Work){.after = executable->previous_replay}));
    executable->lanes[0] = stream;
    for (int i = 0; i < executable->node_count; i++) {
        Node node = executable->nodes[i];
        if (node.after != NO_NODE)
            node.work.after = executable->ends[node.after];
        node.work.in_graph = true;
        enqueue(executable->lanes[node.lane], node.work);
        executable->ends[i] = end_of(executable->lanes[node.lane]);
    }
    executable->previous_replay = end_of(stream);
    return settings.serialize_launches ? wait_for(end_of(stream)) : cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
    return RUNTIME_CALL(cudaGraphLaunch_v10000, replay(executable, handle));
}
