/* Reads the settings, from the environment at load time and from gpu.configure() afterwards. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "json.h"
#include "standin.h"

#define READ_NUMBER(object, target, field) json_number(json_get(object, #field), &(target)->field)
#define READ_STRING(object, target, field) \
    json_string(json_get(object, #field), (target)->field, sizeof(target)->field)

Settings settings = {
    .default_ns = 2048,
    .timer_step_ns = FINE_STEP_NS,
    .random_start = 1,
    .queue_depth = 1024,
    .seed = -1,
    .param_info = 1,
    .nvml = 1,
};

static Profile *profiles;

static void reset_profile(Profile *profile) {
    *profile = (Profile){.next = profile->next, .name = profile->name, .ns = -1, .warm_ns = -1, .warmup_factor = 1};
}

Profile *profile_named(const char *name) {
    for (Profile *profile = profiles; profile; profile = profile->next) {
        if (strcmp(profile->name, name) == 0)
            return profile;
    }
    Profile *profile = malloc(sizeof *profile);
    profile->name = strdup(name);
    profile->next = profiles;
    reset_profile(profile);
    return profiles = profile;
}

static void read_kernel(Json key) {
    char name[NAME_SIZE];
    json_string(key, name, sizeof name);
    Profile *profile = profile_named(name);
    reset_profile(profile);
    Json kernel = json_value(key);
    if (*kernel != '{') {
        json_number(kernel, &profile->ns);
        return;
    }
    READ_NUMBER(kernel, profile, ns);
    READ_NUMBER(kernel, profile, warm_ns);
    READ_NUMBER(kernel, profile, noise);
    READ_NUMBER(kernel, profile, fault);
    READ_NUMBER(kernel, profile, warmup_launches);
    READ_NUMBER(kernel, profile, warmup_factor);
    READ_NUMBER(kernel, profile, first_launch_syncs);
    READ_NUMBER(kernel, profile, unrecorded);
    READ_NUMBER(kernel, profile, untimed);
    READ_NUMBER(kernel, profile, persists);
    READ_NUMBER(kernel, profile, overlap_ns);
    READ_NUMBER(kernel, profile, write_back_ns);
    READ_NUMBER(kernel, profile, power_hungry);
}

static void derive_mig_uuid(Device *device) {
    device->mig_uuid = device->uuid;
    device->mig_uuid.bytes[0] ^= 0x55;
}

static void add_device(void) {
    int index = device_count++;
    Device *device = &devices[index];
    *device = (Device){
        .index = index,
        .compute_capability = 90,
        .speed = 1,
        .max_sm_clock_mhz = index ? 1410 : 1980,
        .sm_clock_mhz = index ? 1410 : 1980,
        .memory_clock_mhz = index ? 1593 : 2619,
        .memory_bytes = (index ? 40 : 80) * 0x1p30,
        .l2_bytes = (index ? 40 : 50) * 0x1p20,
        .sm_count = index ? 108 : 132,
        .temperature_c = 41 + 6 * index,
        .power_w = 120 + 15 * index,
        .power_limit_w = index ? 400 : 700,
        .l2_generation = 1,
    };
    snprintf(device->name, sizeof device->name, "Stand-in GPU %c", 'A' + index);
    for (int i = 0; i < 16; i++)
        device->uuid.bytes[i] = i == 5 ? 0 : (char)(0xa0 + 0x10 * index + i);
    derive_mig_uuid(device);
}

/* Takes 32 hex digits, with or without dashes and a "GPU-" or "MIG-" in front. */
static bool read_uuid(Json value, CUuuid *uuid) {
    char text[64] = "";
    json_string(value, text, sizeof text);
    const char *at = text + (text[0] == 'G' || text[0] == 'M' ? 4 : 0);
    for (int i = 0; i < 16; i++, at += 2) {
        at += *at == '-';
        if (sscanf(at, "%2hhx", (unsigned char *)&uuid->bytes[i]) != 1)
            return false;
    }
    return true;
}

/* A profile such as "3g.40gb" is three sevenths of the SMs and 40 GB, with L2 in step with the memory. */
static void partition(Device *device) {
    int slices, gigabytes;
    if (sscanf(device->mig, "%dg.%dgb", &slices, &gigabytes) != 2)
        return;
    device->sm_count = (int)(device->sm_count * slices / 7);
    device->l2_bytes *= gigabytes * 0x1p30 / device->memory_bytes;
    device->memory_bytes = gigabytes * 0x1p30;
}

static void read_device(Json object, Device *device) {
    READ_STRING(object, device, name);
    if (read_uuid(json_get(object, "uuid"), &device->uuid))
        derive_mig_uuid(device);
    read_uuid(json_get(object, "mig_uuid"), &device->mig_uuid);
    if (!device->mig[0]) {
        READ_STRING(object, device, mig);
        partition(device);
    }
    READ_NUMBER(object, device, speed);
    READ_NUMBER(object, device, compute_capability);
    READ_NUMBER(object, device, sm_clock_mhz);
    READ_NUMBER(object, device, max_sm_clock_mhz);
    READ_NUMBER(object, device, memory_clock_mhz);
    READ_NUMBER(object, device, memory_bytes);
    READ_NUMBER(object, device, l2_bytes);
    READ_NUMBER(object, device, throttle);
    READ_NUMBER(object, device, temperature_c);
    READ_NUMBER(object, device, power_w);
    READ_NUMBER(object, device, power_limit_w);
    READ_NUMBER(object, device, utilization);
    READ_NUMBER(object, device, other_processes);
    READ_NUMBER(object, device, exclusive);
    READ_NUMBER(object, device, lost);
    READ_NUMBER(object, device, mps);
    READ_NUMBER(object, device, mig_siblings);
    READ_NUMBER(object, device, nvml_delay_ns);
    READ_NUMBER(object, device, pcie_generation);
    READ_NUMBER(object, device, pcie_rx_kb_per_s);
    READ_NUMBER(object, device, pcie_tx_kb_per_s);
    READ_NUMBER(object, device, pcie_width);
    READ_NUMBER(object, device, slowdown_c);
    READ_NUMBER(object, device, wake_ns);
    READ_NUMBER(object, device, idle_clock_mhz);
    READ_NUMBER(object, device, power_cap_clock_mhz);
    if (json_get(object, "wake_ns"))
        device->worked_until = device->awake_from = 0;
    if (json_get(object, "power_cap_after_ns"))
        memset(&device->power, 0, sizeof device->power);
    READ_NUMBER(object, device, power_cap_after_ns);
}

/* Changes only what the object names. */
static void read_settings(Json object) {
    READ_NUMBER(object, &settings, default_ns);
    READ_NUMBER(object, &settings, launch_delay_ns);
    READ_NUMBER(object, &settings, event_floor_ns);
    READ_NUMBER(object, &settings, timer_step_ns);
    READ_NUMBER(object, &settings, random_start);
    READ_NUMBER(object, &settings, timer_jitter);
    READ_NUMBER(object, &settings, queue_depth);
    READ_NUMBER(object, &settings, process_noise);
    READ_NUMBER(object, &settings, seed);
    READ_NUMBER(object, &settings, serialize_launches);
    READ_NUMBER(object, &settings, param_info);
    READ_NUMBER(object, &settings, nvml);
    READ_NUMBER(object, &settings, cupti_dropped);
    READ_NUMBER(object, &settings, cupti_taken);
    READ_NUMBER(object, &settings, cupti_silent);
    READ_NUMBER(object, &settings, cupti_wrong_graph_ids);
    READ_NUMBER(object, &settings, cupti_skew_ns);
    READ_STRING(object, &settings, nvtx_log);
    if (json_get(object, "seed"))
        seed_noise();

    Json missing = json_get(object, "nvml_missing");
    if (missing) {
        free(settings.nvml_missing);
        settings.nvml_missing = strdup(missing);
    }
    for (Json key = json_first(json_get(object, "kernels")); key; key = json_next(key))
        read_kernel(key);

    int index = 0;
    for (Json item = json_first(json_get(object, "devices")); item && index < MAX_DEVICES; item = json_next(item)) {
        if (index == device_count)
            add_device();
        read_device(item, &devices[index++]);
    }
    Json persisting = json_get(object, "persisting_l2");
    for (int i = 0; persisting && i < device_count; i++)
        devices[i].persisting_l2 = *persisting == 't';
}

__attribute__((constructor)) static void read_environment(void) {
    Json object = getenv("STANDIN_CONFIG");
    if (!json_get(object, "devices")) {
        add_device();
        add_device();
    }
    read_settings(object);
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    if (blocking && strcmp(blocking, "1") == 0)
        settings.serialize_launches = 1;
}

void standin_configure(const char *object) {
    LOCK_MODEL();
    read_settings(object);
}
