/* Idle clocks and the power cap.
 * Time in power-hungry kernels fills a budget, and all other time drains it at the same rate. */
#include <math.h>

#include "standin.h"

static const double FULLEST = 1.05; /* of power_cap_after_ns */
static const Time NVML_LAG_NS = 500000000;
static const Time IDLE_AFTER_NS = 1000000000;

static double budget_at(const Device *device, Time time) {
    return fmax(0, device->power.budget_ns - fmax(0, time - device->power.spent_until));
}

static double capped_clock(const Device *device) { return fmin(device->sm_clock_mhz, device->power_cap_clock_mhz); }

static bool has_cap(const Device *device) { return device->power_cap_after_ns > 0 && device->power_cap_clock_mhz > 0; }

void wake(Device *device, Time time) {
    if (time - device->worked_until > IDLE_AFTER_NS)
        device->awake_from = time + (Time)device->wake_ns;
    device->worked_until = time;
}

double clock_at(const Device *device, Time time) {
    if (device->idle_clock_mhz && time < device->awake_from)
        return device->idle_clock_mhz;
    bool capped = has_cap(device) && budget_at(device, time) > device->power_cap_after_ns;
    return capped ? capped_clock(device) : device->sm_clock_mhz;
}

void spend_power(Device *device, Time start, Time end) {
    if (!has_cap(device))
        return;
    double before = budget_at(device, start), limit = device->power_cap_after_ns;
    device->power.budget_ns = fmin(before + (end - start), FULLEST * limit);
    device->power.spent_until = end;
    if (device->power.budget_ns <= limit)
        return;
    if (start >= device->power.reported_until)
        device->power.reported_from = start + (Time)fmax(0, limit - before);
    device->power.reported_until = end + (Time)(device->power.budget_ns - limit) + NVML_LAG_NS;
}

bool reports_power_cap(const Device *device) {
    Time now = now_ns();
    return device->power.reported_from <= now && now < device->power.reported_until;
}

double reported_clock(const Device *device) {
    return reports_power_cap(device) ? capped_clock(device) : device->sm_clock_mhz;
}
