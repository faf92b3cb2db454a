/* Events of a whole context, which the build of an old driver leaves out. */
#include "standin.h"

/* Gives one of the context's own streams, which it makes at first use. */
static Status own_stream(Device *device, Stream **stream) {
    LOCK_MODEL();
    TRY(check_device_wait(device));
    if (!*stream)
        *stream = new_stream(device, cudaStreamNonBlocking);
    return cudaSuccess;
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent event) {
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    TRY(own_stream(context, &context->gate));
    return (CUresult)cudaStreamWaitEvent(context->gate, event, 0);
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    TRY(own_stream(context, &context->join));
    {
        LOCK_MODEL();
        follow_device(context->join);
    }
    return (CUresult)cudaEventRecord(event, context->join);
}
