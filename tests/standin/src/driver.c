/* Driver calls that are runtime calls under another name. The two APIs share handles and error numbers. */
#include <stdio.h>

#include "standin.h"

CUresult cuInit(unsigned flags) {
    int count;
    return (CUresult)cudaGetDeviceCount(&count);
}

CUresult cuDriverGetVersion(int *version) { return (CUresult)cudaDriverGetVersion(version); }

CUresult cuDeviceGetCount(int *count) {
    return driver_initialized() ? (CUresult)cudaGetDeviceCount(count) : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    struct cudaDeviceProp properties;
    *device = ordinal;
    return (CUresult)cudaGetDeviceProperties(&properties, ordinal);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    return (CUresult)cudaDeviceGetAttribute(value, (enum cudaDeviceAttr)attribute, device);
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    struct cudaDeviceProp properties;
    TRY(cudaGetDeviceProperties(&properties, device));
    snprintf(name, size, "%s", properties.name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    struct cudaDeviceProp properties;
    TRY(cudaGetDeviceProperties(&properties, device));
    *uuid = properties.uuid;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *address, int size, CUdevice device) {
    return (CUresult)cudaDeviceGetPCIBusId(address, size, device);
}

CUresult cuCtxSynchronize(void) {
    call_back(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, false);
    Status status = DRIVER_CALL(cuCtxSynchronize, cudaDeviceSynchronize());
    call_back(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, true);
    return status;
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit) { return CUDA_ERROR_UNSUPPORTED_LIMIT; }

CUresult cuCtxSetLimit(CUlimit limit, size_t value) { return CUDA_ERROR_UNSUPPORTED_LIMIT; }

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    return (CUresult)cudaMemGetInfo(free_bytes, total_bytes);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { return (CUresult)cudaMalloc((void **)address, bytes); }

CUresult cuMemFree(CUdeviceptr address) { return (CUresult)cudaFree((void *)address); }

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    return (CUresult)cudaHostAlloc(address, bytes, flags);
}

CUresult cuMemFreeHost(void *address) { return (CUresult)cudaFreeHost(address); }

CUresult cuMemHostGetDevicePointer(CUdeviceptr *device_address, void *address, unsigned flags) {
    return (CUresult)cudaHostGetDevicePointer((void **)device_address, address, flags);
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void *source, size_t bytes) {
    return (CUresult)cudaMemcpy((void *)target, source, bytes, cudaMemcpyHostToDevice);
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t bytes) {
    return (CUresult)cudaMemcpy(target, (void *)source, bytes, cudaMemcpyDeviceToHost);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t bytes, CUstream stream) {
    return (CUresult)cudaMemcpyAsync((void *)target, source, bytes, cudaMemcpyHostToDevice, stream);
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t bytes, CUstream stream) {
    return (CUresult)cudaMemcpyAsync(target, (void *)source, bytes, cudaMemcpyDeviceToHost, stream);
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    return (CUresult)cudaStreamCreateWithPriority(stream, flags, priority);
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) { return (CUresult)cudaStreamGetFlags(stream, flags); }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return (CUresult)cudaStreamCreateWithFlags(stream, flags); }

CUresult cuStreamDestroy(CUstream stream) { return (CUresult)cudaStreamDestroy(stream); }

CUresult cuStreamQuery(CUstream stream) { return (CUresult)cudaStreamQuery(stream); }

CUresult cuStreamSynchronize(CUstream stream) { return (CUresult)cudaStreamSynchronize(stream); }

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return (CUresult)cudaStreamWaitEvent(stream, event, flags);
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    *context = stream->device;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { return (CUresult)cudaEventCreateWithFlags(event, flags); }

CUresult cuEventDestroy(CUevent event) { return (CUresult)cudaEventDestroy(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) { return (CUresult)cudaEventRecord(event, stream); }

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    return (CUresult)cudaEventRecordWithFlags(event, stream, flags);
}

CUresult cuEventQuery(CUevent event) { return (CUresult)cudaEventQuery(event); }

CUresult cuEventSynchronize(CUevent event) { return (CUresult)cudaEventSynchronize(event); }

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return (CUresult)cudaEventElapsedTime(milliseconds, start, end);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    return (CUresult)cudaStreamBeginCapture(stream, (enum cudaStreamCaptureMode)mode);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) { return (CUresult)cudaStreamEndCapture(stream, graph); }

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return (CUresult)cudaStreamIsCapturing(stream, (enum cudaStreamCaptureStatus *)status);
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **dependencies, const CUgraphEdgeData **edges, size_t *count) {
    return (CUresult)cudaStreamGetCaptureInfo(stream, (enum cudaStreamCaptureStatus *)status, (unsigned long long *)id,
                                              graph, dependencies, (const cudaGraphEdgeData **)edges, count);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **dependencies, size_t *count) {
    return cuStreamGetCaptureInfo_v3(stream, status, id, graph, dependencies, NULL, count);
}

#undef cuStreamUpdateCaptureDependencies
CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *dependencies, size_t count, unsigned flags) {
    return cuStreamUpdateCaptureDependencies_v2(stream, dependencies, NULL, count, flags);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    return (CUresult)cudaGraphGetNodes(graph, nodes, count);
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    return (CUresult)cudaGraphNodeGetType(node, (enum cudaGraphNodeType *)type);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    return (CUresult)cudaGraphInstantiate(executable, graph, flags);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    return (CUresult)cudaGraphLaunch(executable, stream);
}

CUresult cuGraphDestroy(CUgraph graph) { return (CUresult)cudaGraphDestroy(graph); }

CUresult cuGraphExecDestroy(CUgraphExec executable) { return (CUresult)cudaGraphExecDestroy(executable); }
