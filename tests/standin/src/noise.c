/* Random factors on kernel durations. With a seed, the nth process of an environment always draws the same ones. */
#include <math.h>
#include <unistd.h>

#include "standin.h"

static uint64_t state, number;
static double process_deviate;

/* SplitMix64, scaled into (0, 1]. */
double uniform(void) {
    uint64_t z = state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (((z ^ z >> 31) >> 11) + 1) * 0x1p-53;
}

static double normal(void) {
    double radius = sqrt(-2 * log(uniform()));
    return radius * cos(2 * M_PI * uniform());
}

void seed_noise(void) {
    uint64_t seed = settings.seed < 0 ? (uint64_t)now_ns() ^ getpid() : (uint64_t)settings.seed;
    state = seed * 1000003 + number;
    process_deviate = normal();
}

void draw_process_noise(uint64_t process_number) {
    number = process_number;
    seed_noise();
}

double noise_factor(double launch_noise) {
    return exp(settings.process_noise * process_deviate + (launch_noise ? launch_noise * normal() : 0));
}
