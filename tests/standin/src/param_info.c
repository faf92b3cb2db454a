/* A call that the build of an old driver leaves out. */
#include "standin.h"

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    if (!settings.param_info)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!function || !offset || index >= (size_t)function->parameter_count)
        return CUDA_ERROR_INVALID_VALUE;
    *offset = function->parameters[index].offset;
    if (size)
        *size = function->parameters[index].size;
    return CUDA_SUCCESS;
}
