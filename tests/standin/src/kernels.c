/* Kernel launches. A kernel computes nothing: it takes the time that its profile says, unless it is known by name. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

static Launch *launches;
static size_t launch_count, launch_capacity;

static void submit_kernel(Work *work) {
    if (launch_count == launch_capacity) {
        launch_capacity = 2 * launch_capacity + 1024;
        launches = realloc(launches, launch_capacity * sizeof *launches);
    }
    Stream *stream = work->stream;
    work->kernel.launch.device = device_ordinal(stream->device);
    work->kernel.launch.stream = stream == stream->device->null_stream ? 0 : (uintptr_t)stream;
    work->kernel.fault = work->kernel.profile->fault;
    wake(stream->device, work->queued);
    work->kernel.log_index = launch_count;
    launches[launch_count++] = work->kernel.launch;
}

/* Copies up to `capacity` launches, and returns how many there are. */
size_t standin_launches(Launch *out, size_t capacity) {
    LOCK_MODEL();
    for (size_t i = 0; i < capacity && i < launch_count; i++)
        out[i] = launches[i];
    return launch_count;
}

static void begin(Work *work, Time duration) {
    work->end = work->start + duration;
    launches[work->kernel.log_index].start = work->start;
}

static void finish(Work *work) {
    launches[work->kernel.log_index].end = work->end;
    work->stream->device->worked_until = work->end;
    if (work->kernel.fault)
        sticky_error = work->kernel.fault;
}

/* Programmatic dependent launch. A kernel starts no sooner than the one before it, and ends no sooner either. */
static Time head_start(const Work *work, Time duration) {
    const Stream *stream = work->stream;
    if (stream->overlap_until != work->start)
        return 0;
    Time earliest = stream->overlap_from > work->queued ? stream->overlap_from : work->queued;
    return fmin(work->kernel.profile->overlap_ns, fmin(duration, work->start - earliest));
}

/* How long work that takes `ns` at full speed takes on its device now. */
static Time scaled(const Work *work, double ns) {
    const Device *device = work->stream->device;
    ns *= device->max_sm_clock_mhz / clock_at(device, work->start) / device->speed;
    return llround(ns * noise_factor(work->kernel.profile->noise));
}

static void start_ordinary(Work *work) {
    Profile *profile = work->kernel.profile;
    Device *device = work->stream->device;
    double ns = profile->ns < 0 ? settings.default_ns : profile->ns;
    if (profile->warm_ns >= 0 && profile->l2_generation[device->index] == device->l2_generation)
        ns = profile->warm_ns;
    profile->l2_generation[device->index] = device->l2_generation;
    if (profile->runs++ < profile->warmup_launches)
        ns *= profile->warmup_factor;
    Time duration = scaled(work, ns);
    work->start -= head_start(work, duration);
    begin(work, duration);
    if (profile->persists)
        device->persisting_l2 = true;
    if (profile->write_back_ns > device->write_back_ns)
        device->write_back_ns = profile->write_back_ns;
    if (profile->power_hungry)
        spend_power(device, work->start, work->end);
}

/* A known kernel that is given memory it cannot reach faults at once. */
static bool faults_on(Work *work, uint64_t address, size_t bytes) {
    if (device_can_reach(work->stream->device, (void *)address, bytes))
        return false;
    work->kernel.fault = cudaErrorIllegalAddress;
    begin(work, 0);
    return true;
}

/* gpuperf_hold(release, timed_out, timeout_ns) */

static void start_hold(Work *work) {
    const uint64_t *arguments = work->kernel.arguments;
    const uint64_t forever = INT64_MAX / 2;
    if (!faults_on(work, arguments[0], sizeof(unsigned)) && !faults_on(work, arguments[1], sizeof(unsigned)))
        begin(work, arguments[2] < forever ? arguments[2] : forever);
}

/* A flag found set counts as released now, which is after everything behind the hold was queued. Ending on a
 * tick of the timer makes the rounding of those events' timestamps repeatable. Under a coarse timer it ends
 * anywhere within the step, unless `random_start` is off. */
static void poll_hold(Work *work, Time now) {
    if (work->kernel.fault || work->kernel.released || !*(volatile unsigned *)work->kernel.arguments[0])
        return;
    Time step = settings.timer_step_ns > 1 ? settings.timer_step_ns : 1;
    work->kernel.released = true;
    work->end = now + step - now % step;
    if (settings.random_start && step > FINE_STEP_NS)
        work->end += (Time)(uniform() * step);
}

static void finish_hold(Work *work) {
    if (!work->kernel.fault && !work->kernel.released)
        *(volatile unsigned *)work->kernel.arguments[1] = 1;
    finish(work);
}

/* gpuperf_flush(buffer, count, sink) */

static void start_flush(Work *work) {
    size_t bytes = work->kernel.arguments[1] * 16;
    if (bytes && faults_on(work, work->kernel.arguments[0], bytes))
        return;
    Device *device = work->stream->device;
    stream_through_l2(device, bytes);
    begin(work, memory_time(device, bytes) + device->write_back_ns);
    device->write_back_ns = 0;
}

/* spin*(ns, ...) and gpuperf_spin(ns, elapsed_ns) */

static void start_spin(Work *work) { begin(work, work->kernel.arguments[0]); }

static void start_reporting_spin(Work *work) {
    uint64_t elapsed = work->kernel.arguments[1];
    if (!elapsed || !faults_on(work, elapsed, sizeof(uint64_t)))
        start_spin(work);
}

static void finish_reporting_spin(Work *work) {
    uint64_t *elapsed = (uint64_t *)work->kernel.arguments[1];
    if (elapsed && !work->kernel.fault)
        *elapsed = work->end - work->start;
    finish(work);
}

/* gpuperf_cycles(cycles, elapsed_ns) */

static void start_cycles(Work *work) {
    uint64_t elapsed = work->kernel.arguments[1];
    if (!elapsed || !faults_on(work, elapsed, sizeof(uint64_t)))
        begin(work, llround(1000 * work->kernel.arguments[0] / clock_at(work->stream->device, work->start)));
}

/* gpuperf_arithmetic(count, sink). It ignores `default_ns`, by which a test slows the user's kernels. */

static void start_arithmetic(Work *work) {
    const double empty_ns = 1500, sm_operations_per_cycle = 128;
    const Device *device = work->stream->device;
    const Launch *launch = &work->kernel.launch;
    double operations = (double)work->kernel.arguments[0] * launch->grid[0] * launch->block[0];
    double cycles = operations / device->sm_count / sm_operations_per_cycle;
    begin(work, scaled(work, empty_ns + 1000 * cycles / device->max_sm_clock_mhz));
}

/* Returns how many leading arguments the behaviour reads. */
static int choose_behaviour(Work *work, const char *name) {
    work->on_submit = submit_kernel;
    work->on_start = start_ordinary;
    work->on_finish = finish;
    work->can_be_overlapped = true;
    if (strcmp(name, "gpuperf_hold") == 0) {
        work->can_be_overlapped = false;
        work->on_start = start_hold;
        work->on_poll = poll_hold;
        work->on_finish = finish_hold;
        return 3;
    }
    if (strcmp(name, "gpuperf_flush") == 0) {
        work->on_start = start_flush;
        return 2;
    }
    if (strcmp(name, "gpuperf_spin") == 0) {
        work->on_start = start_reporting_spin;
        work->on_finish = finish_reporting_spin;
        return 2;
    }
    if (strcmp(name, "gpuperf_cycles") == 0) {
        work->on_start = start_cycles;
        work->on_finish = finish_reporting_spin;
        return 2;
    }
    if (strcmp(name, "gpuperf_arithmetic") == 0) {
        work->on_start = start_arithmetic;
        return 1;
    }
    if (strncmp(name, "spin", 4) == 0) {
        work->on_start = start_spin;
        return 1;
    }
    return 0;
}

static Status check_shape(const Function *function, dim3 grid, dim3 block, size_t shared_bytes) {
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    bool grid_fits = grid.x && grid.y && grid.z && grid.x <= INT32_MAX && grid.y <= UINT16_MAX && grid.z <= UINT16_MAX;
    bool block_fits = threads && threads <= MAX_BLOCK_THREADS && block.z <= 64;
    if (!grid_fits || !block_fits || shared_bytes > (size_t)function->max_dynamic_shared_bytes)
        return cudaErrorInvalidValue;
    return threads > (uint64_t)function->max_threads ? cudaErrorLaunchOutOfResources : cudaSuccess;
}

Status launch_kernel(Function *function, dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t handle,
                     void **arguments) {
    spend_host_time(settings.launch_delay_ns);
    call_back_module(function);
    LOCK_MODEL();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (!function || function->device != stream->device)
        return cudaErrorInvalidResourceHandle;
    TRY(check_shape(function, grid, block, shared_bytes));

    Profile *profile = function->profile;
    Launch launch = {.kernel = profile->name,
                     .grid = {grid.x, grid.y, grid.z},
                     .block = {block.x, block.y, block.z},
                     .shared_mem = shared_bytes};
    Work work = {.type = cudaGraphNodeTypeKernel,
                 .kernel = {.profile = profile,
                            .launch = launch,
                            .registers = function->registers,
                            .static_shared_bytes = function->static_shared_bytes,
                            .local_bytes = function->local_bytes}};
    int wanted = choose_behaviour(&work, profile->name);
    for (int i = 0; arguments && i < wanted && i < function->parameter_count; i++) {
        unsigned size = function->parameters[i].size;
        memcpy(&work.kernel.arguments[i], arguments[i], size < 8 ? size : 8);
    }

    if (profile->first_launch_syncs && !function->launched)
        TRY(wait_for_device(stream->device));
    function->launched = true;
    TRY(submit(stream, work));
    return settings.serialize_launches && !stream->capture ? wait_for(end_of(stream)) : cudaSuccess;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream handle, void **arguments,
                        void **extra) {
    dim3 grid = {grid_x, grid_y, grid_z}, block = {block_x, block_y, block_z};
    return DRIVER_CALL(cuLaunchKernel, launch_kernel(function, grid, block, shared_bytes, handle, arguments));
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                   CUstream handle, void **arguments) {
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, handle, arguments,
                          NULL);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
    return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                          config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream, arguments,
                          extra);
}
