/* The model that the driver API, the runtime API, CUPTI and NVML share. One lock guards all of it. */
#pragma once
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    MAX_DEVICES = 8,
    MAX_PROCESSES = 64,
    NAME_SIZE = 256,
    UUID_TEXT_SIZE = 41,
    DRIVER_VERSION = 13000,
    MAX_BLOCK_THREADS = 1024,
    MAX_SM_THREADS = 2048,
    MAX_SM_BLOCKS = 32,
    SM_REGISTERS = 65536,
    SM_SHARED_BYTES = 228 * 1024,
    DEFAULT_SHARED_BYTES = 48 * 1024,
    OPT_IN_SHARED_BYTES = 227 * 1024,
    RESERVED_SHARED_BYTES = 1024,
    MEMORY_BUS_BITS = 5120,
    FINE_STEP_NS = 32,
};

/* Nanoseconds of CLOCK_MONOTONIC. */
typedef int64_t Time;
/* The driver and the runtime give the same number to every error that is used here. */
typedef int Status;

#define TRY(call)                \
    do {                         \
        Status status_ = (call); \
        if (status_)             \
            return status_;      \
    } while (0)

typedef struct CUctx_st Device;
typedef struct CUstream_st Stream;
typedef struct CUevent_st Event;
typedef struct CUfunc_st Function;
typedef struct CUgraph_st Graph;
typedef struct Work Work;

/* ---- settings.c ---- */

typedef struct {
    double default_ns, launch_delay_ns, event_floor_ns, timer_step_ns, timer_jitter, random_start, queue_depth;
    double process_noise, seed, serialize_launches, param_info, nvml, cupti_dropped, cupti_taken;
    double cupti_silent, cupti_skew_ns, cupti_wrong_graph_ids;
    char *nvml_missing; /* a JSON object of call names and error codes */
    char nvtx_log[4096];
} Settings;

/* How every kernel of one name behaves. */
typedef struct Profile {
    struct Profile *next;
    char *name;
    double ns, warm_ns; /* negative when not set */
    double noise, fault, warmup_launches, warmup_factor, first_launch_syncs, unrecorded, untimed;
    double persists, overlap_ns, write_back_ns, power_hungry;
    uint64_t runs;
    uint64_t l2_generation[MAX_DEVICES]; /* each device's generation when this kernel last ran there */
} Profile;

extern Settings settings;
Profile *profile_named(const char *name);

/* ---- devices.c ---- */

struct CUctx_st {
    int index; /* physical, as NVML counts */
    char name[64], mig[24];
    CUuuid uuid, mig_uuid;
    double compute_capability; /* 90 for 9.0 */
    double speed, sm_clock_mhz, max_sm_clock_mhz, memory_clock_mhz, memory_bytes, l2_bytes, sm_count;
    double throttle, temperature_c, power_w, power_limit_w, utilization, other_processes, exclusive;
    double lost, mig_siblings, nvml_delay_ns, slowdown_c;
    double pcie_generation, pcie_rx_kb_per_s, pcie_tx_kb_per_s, pcie_width;
    double power_cap_after_ns, power_cap_clock_mhz, mps, idle_clock_mhz, wake_ns;

    bool has_context, persisting_l2;
    bool copying; /* a thread waits in a copy to pageable memory, and no other can submit work */
    Stream *null_stream;
    Stream *join; /* has the records of cuCtxRecordEvent */
    Stream *gate; /* has the waits of cuCtxWaitEvent, and all later work follows it */
    size_t allocated_bytes;
    uint64_t l2_generation; /* goes up whenever L2 is cooled */
    Time worked_until, awake_from; /* the end of the last kernel, and of the idle clock */
    Time write_back_ns; /* what the dirty lines will cost the next flush */
    struct {
        double budget_ns; /* as of `spent_until` */
        Time spent_until, reported_from, reported_until;
    } power;
};

extern Device devices[MAX_DEVICES];
extern int device_count;
extern Status sticky_error;

bool driver_initialized(void);
/* Initialises the driver. */
Status visible_count(int *count);
Status visible_device(int ordinal, Device **device);
int device_ordinal(const Device *device);
Status open_context(Device *device);
/* Makes the calling thread's context if need be. Fails for good after a fault. */
Status current_device(Device **device);
void cuda_name(const Device *device, char *out, size_t size);
void uuid_text(const Device *device, bool instance, char out[UUID_TEXT_SIZE]);
int pci_bus(const Device *device);
Device *device_at_pci_address(const char *address);
Time memory_time(const Device *device, size_t bytes);
void stream_through_l2(Device *device, size_t bytes);

/* ---- power.c ---- */

double clock_at(const Device *device, Time time);
/* Call when a kernel is submitted. */
void wake(Device *device, Time time);
void spend_power(Device *device, Time start, Time end);
/* What NVML says, which lags. */
bool reports_power_cap(const Device *device);
double reported_clock(const Device *device);

/* ---- processes.c ---- */

bool register_process(const Device *device);
int list_processes(const Device *device, pid_t pids[MAX_PROCESSES]);

/* ---- noise.c ---- */

void seed_noise(void);
double uniform(void);
/* Call once, when this process makes its first context. */
void draw_process_noise(uint64_t process_number);
double noise_factor(double launch_noise);

/* ---- scheduler.c ---- */

/* The point in a stream at which its first `count` pieces of work have finished. */
typedef struct {
    Stream *stream;
    uint64_t count;
} Mark;

typedef struct {
    const char *kernel;
    int device;
    uintptr_t stream;
    unsigned grid[3], block[3], shared_mem;
    Time start, end; /* zero until then */
} Launch;

struct Work {
    Work *next;
    Stream *stream;
    enum cudaGraphNodeType type;
    Mark after;
    bool running, takes_slot, in_graph;
    bool can_be_overlapped; /* by the next work in its stream */
    Time queued, start, end, duration;
    uint32_t correlation; /* zero unless CUPTI saw the call that queued it */

    /* All are optional, and are called with the lock held. */
    void (*on_submit)(Work *);
    void (*on_start)(Work *); /* may change `end` */
    void (*on_poll)(Work *, Time now); /* for work whose end depends on the host */
    void (*on_finish)(Work *);

    union {
        struct {
            Profile *profile;
            Launch launch;
            size_t log_index;
            uint64_t arguments[3];
            int registers, static_shared_bytes, local_bytes;
            bool released;
            Status fault;
        } kernel;
        struct {
            void *target;
            const void *source; /* NULL for a memset */
            size_t bytes;
            int value;
            bool to_device, from_device;
        } transfer;
        Event *event;
    };
};

struct CUstream_st {
    Stream *next, *next_busy;
    Device *device;
    unsigned id, flags;
    int priority;
    bool destroyed;
    Work *head, *tail;
    uint64_t submitted, finished, slots_taken;
    Time overlap_from, overlap_until; /* of the work that finished last, if it can be overlapped */
    Graph *capture;
    int lane; /* within the capture */
    cudaGraphNode_t dependency; /* what cudaStreamGetCaptureInfo last pointed to */
};

/* Takes the lock until the end of the block, and brings the model up to the present. */
#define LOCK_MODEL() __attribute__((cleanup(unlock_model), unused)) int model_lock_ = lock_model()
int lock_model(void);
void unlock_model(int *unused);

Time now_ns(void);
void spend_host_time(Time duration);
bool any_work_unfinished(void);
void enqueue(Stream *stream, Work work);
Mark end_of(Stream *stream);
bool reached(Mark mark);
/* Really waits, without the lock. */
Status wait_for(Mark mark);
/* Lets other threads have the lock for a moment. */
void pause_unlocked(void);

/* ---- streams.c ---- */

Stream *new_stream(Device *device, unsigned flags);
Status find_stream(cudaStream_t handle, Stream **stream);
/* Captures work, or queues it under the default stream's ordering rules, blocking while the queue is full. */
Status submit(Stream *stream, Work work);
Status wait_for_device(Device *device);
/* Makes the stream wait for all that is queued on its device. */
void follow_device(Stream *stream);

/* ---- capture.c and graphs.c ---- */

enum { MAX_LANES = 64, NO_NODE = -1 };

/* Each stream that takes part in a capture is a lane, and lane 0 is the one that began it. */
typedef struct CUgraphNode_st {
    Work work; /* of type cudaGraphNodeTypeEmpty if it only orders the lanes */
    int lane, after; /* `after` is the index of a node to wait for */
    bool added; /* an empty node that the program asked for, and so can list */
} Node;

struct CUgraph_st {
    Graph *next_capturing;
    Node *nodes, loose_node;
    int node_count, lane_count;
    Stream *lanes[MAX_LANES];
    enum cudaStreamCaptureMode mode;
    pid_t thread;
    uint64_t id;
    bool invalidated;
};

Status capture_work(Stream *stream, Work work, int after);
Status join_capture(Stream *stream, Graph *graph);
Graph *capture_with_id(uint64_t id);
Status invalidate_capture(Graph *graph, Status error);
/* Each of these fails, and invalidates the capture, if one is in progress that forbids the call. */
Status check_unsafe_call(void);
Status check_device_wait(const Device *device);
Status check_null_stream_use(const Stream *stream);

/* ---- memory.c ---- */

bool device_can_reach(const Device *device, const void *address, size_t bytes);

/* ---- modules.c and kernels.c ---- */

enum { MAX_PARAMETERS = 256 };

typedef struct {
    unsigned offset, size;
} Parameter;

struct CUfunc_st {
    Function *next;
    Device *device;
    Profile *profile;
    const char *cubin; /* of its module; NULL for a kernel that nvcc compiled into a library */
    uint32_t module_id;
    int registers, static_shared_bytes, local_bytes, max_threads, max_dynamic_shared_bytes, carveout;
    int parameter_count;
    Parameter parameters[MAX_PARAMETERS];
    bool launched;
};

Function *new_function(Device *device, const char *name);
Status launch_kernel(Function *function, dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t handle,
                     void **arguments);

/* ---- cupti.c ---- */

/* Makes a call that CUPTI can see. Of nested ones, only the outermost is recorded. */
#define TRACED(runtime, id, call)                  \
    ({                                             \
        Time entered_ = enter_call();              \
        leave_call(entered_, runtime, id, (call)); \
    })
#define DRIVER_CALL(name, call) TRACED(false, CUPTI_DRIVER_TRACE_CBID_##name, call)
#define RUNTIME_CALL(name, call) TRACED(true, CUPTI_RUNTIME_TRACE_CBID_##name, call)

extern __thread uint32_t current_correlation;
Time enter_call(void);
Status leave_call(Time entered, bool runtime, uint32_t id, Status status);
void call_back(uint32_t driver_call, bool at_exit);
void call_back_module(const Function *launched);
void record_activity(const Work *finished);

/* ---- entry_points.c ---- */

/* The stand-in's function of that name, or one that answers "not supported". */
void *entry_point(const char *name);
