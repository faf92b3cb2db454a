/* Modules, and what the real cubin says about each of its kernels. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "elf_image.h"
#include "standin.h"

struct CUmod_st {
    Device *device;
    uint32_t id;
    char *cubin;
    Function *functions;
};

/* A record in a cubin's .nv.info sections. Only those of the sized format have a payload. */
typedef struct {
    uint8_t format, attribute;
    uint16_t payload_bytes;
    uint32_t payload[];
} Record;

enum { SIZED_FORMAT = 4 };
enum {
    INFO_MAX_THREADS = 0x05,
    INFO_REQUIRED_THREADS = 0x10,
    INFO_STACK_BYTES = 0x12,
    INFO_PARAMETER = 0x17,
    INFO_REGISTERS = 0x2f,
    INFO_LARGE_PARAMETER = 0x45,
};

static int smaller(int a, int b) { return a < b ? a : b; }

static void read_parameter(Function *function, const Record *record) {
    int index = record->payload[1] & 0xffff;
    if (index >= MAX_PARAMETERS)
        return;
    unsigned size = record->attribute == INFO_PARAMETER ? record->payload[2] >> 18 : record->payload[2] & 0xffff;
    function->parameters[index] = (Parameter){.offset = record->payload[1] >> 16, .size = size};
    if (index >= function->parameter_count)
        function->parameter_count = index + 1;
}

static void read_record(Function *function, size_t symbol, const Record *record) {
    const uint32_t *payload = record->payload;
    switch (record->attribute) {
    case INFO_REGISTERS:
        if (payload[0] == symbol)
            function->registers = payload[1];
        break;
    case INFO_STACK_BYTES:
        if (payload[0] == symbol)
            function->local_bytes = payload[1];
        break;
    case INFO_MAX_THREADS:
    case INFO_REQUIRED_THREADS:
        function->max_threads = payload[0] * payload[1] * payload[2];
        break;
    case INFO_PARAMETER:
    case INFO_LARGE_PARAMETER:
        read_parameter(function, record);
        break;
    }
}

static void read_info(Function *function, size_t symbol, const char *cubin, const Elf64_Shdr *section) {
    for (size_t at = 0; section && at < section->sh_size; at += sizeof(Record)) {
        const Record *record = (const Record *)(cubin + section->sh_offset + at);
        if (record->format == SIZED_FORMAT) {
            read_record(function, symbol, record);
            at += record->payload_bytes;
        }
    }
}

/* Each quarter of an SM has its own registers, which it hands to warps in units of 256. */
static int warps_that_fit(const Function *function) {
    int warp_registers = (function->registers * 32 + 255) / 256 * 256;
    return smaller(MAX_SM_THREADS / 32, SM_REGISTERS / 4 / (warp_registers ? warp_registers : 256) * 4);
}

Function *new_function(Device *device, const char *name) {
    Function *function = calloc(1, sizeof *function);
    function->device = device;
    function->profile = profile_named(name);
    function->max_threads = MAX_BLOCK_THREADS;
    function->max_dynamic_shared_bytes = DEFAULT_SHARED_BYTES;
    function->carveout = CU_SHAREDMEM_CARVEOUT_DEFAULT;
    return function;
}

static Function *load_function(CUmodule module, const char *name, size_t symbol) {
    Function *function = new_function(module->device, name);
    function->cubin = module->cubin;
    function->module_id = module->id;
    read_info(function, symbol, module->cubin, elf_section(module->cubin, ".nv.info", ""));
    read_info(function, symbol, module->cubin, elf_section(module->cubin, ".nv.info.", name));
    function->max_threads = smaller(function->max_threads, 32 * warps_that_fit(function));

    const Elf64_Shdr *shared = elf_section(module->cubin, ".nv.shared.", name);
    if (shared && shared->sh_size >= RESERVED_SHARED_BYTES)
        function->static_shared_bytes = shared->sh_size - RESERVED_SHARED_BYTES;
    function->max_dynamic_shared_bytes -= function->static_shared_bytes;
    function->next = module->functions;
    return module->functions = function;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    LOCK_MODEL();
    Device *device;
    TRY(current_device(&device));
    if (strncmp(image, ELFMAG, SELFMAG) != 0)
        return CUDA_ERROR_INVALID_IMAGE;
    static uint32_t last_id;
    size_t size = elf_size(image);
    *module = malloc(sizeof **module);
    **module = (struct CUmod_st){.device = device, .id = ++last_id, .cubin = memcpy(malloc(size), image, size)};
    return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return CUDA_ERROR_FILE_NOT_FOUND;
    fseek(file, 0, SEEK_END);
    size_t size = ftell(file);
    rewind(file);
    char *image = calloc(size + 1, 1);
    CUresult status = fread(image, 1, size, file) == size ? cuModuleLoadData(module, image) : CUDA_ERROR_INVALID_IMAGE;
    free(image);
    fclose(file);
    return status;
}

CUresult cuModuleUnload(CUmodule module) {
    LOCK_MODEL();
    for (Function *function = module->functions, *next; function; function = next) {
        next = function->next;
        free(function);
    }
    free(module->cubin);
    free(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    LOCK_MODEL();
    TRY(sticky_error);
    for (*function = module->functions; *function; *function = (*function)->next) {
        if (strcmp((*function)->profile->name, name) == 0)
            return CUDA_SUCCESS;
    }
    Symbols symbols = elf_symbols(module->cubin);
    for (size_t i = 0; i < symbols.count; i++) {
        const Elf64_Sym *symbol = &symbols.entries[i];
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && strcmp(symbols.names + symbol->st_name, name) == 0) {
            *function = load_function(module, name, i);
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetName(const char **name, CUfunction function) {
    *name = function->profile->name;
    return CUDA_SUCCESS;
}

static int attribute_value(const Function *function, CUfunction_attribute attribute) {
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return function->max_threads;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return function->static_shared_bytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return function->local_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return function->registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return 90;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return function->max_dynamic_shared_bytes;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: return function->carveout;
    default: return 0;
    }
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    LOCK_MODEL();
    *value = attribute_value(function, attribute);
    return sticky_error;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    LOCK_MODEL();
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
        if (value < 0 || value > OPT_IN_SHARED_BYTES - function->static_shared_bytes)
            return CUDA_ERROR_INVALID_VALUE;
        function->max_dynamic_shared_bytes = value;
    } else if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
        function->carveout = value;
    }
    return sticky_error;
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache preference) { return CUDA_SUCCESS; }

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t dynamic_shared_bytes) {
    if (threads <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    size_t shared = (function->static_shared_bytes + dynamic_shared_bytes + RESERVED_SHARED_BYTES + 127) / 128 * 128;
    int by_warps = warps_that_fit(function) / ((threads + 31) / 32);
    *blocks = threads > function->max_threads ? 0 : smaller(MAX_SM_BLOCKS, smaller(by_warps, SM_SHARED_BYTES / shared));
    return CUDA_SUCCESS;
}
