/* Runs the streams' queues in real time.
 *
 * Nothing executes in the background. Each API call first replays, in order, whatever would have happened since
 * the last one, so queued work runs back to back however busy the host is. Only work that watches host memory
 * needs a thread, to notice a store or a deadline while the host makes no calls.
 */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "standin.h"

enum { POLL_NS = 200000, SHORTEST_SLEEP_NS = 60000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t watch_wanted = PTHREAD_COND_INITIALIZER;
static Stream *busy_streams;
static Time model_time;
static int watched_work;

Time now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* A sleep overshoots, so the last stretch is spun. */
void spend_host_time(Time duration) {
    Time until = now_ns() + duration;
    for (Time left = duration; left > 0; left = until - now_ns()) {
        Time sleep = left - SHORTEST_SLEEP_NS;
        if (sleep > 0)
            nanosleep(&(struct timespec){sleep / 1000000000, sleep % 1000000000}, NULL);
    }
}

Mark end_of(Stream *stream) { return (Mark){stream, stream->submitted}; }

bool reached(Mark mark) { return !mark.stream || mark.stream->finished >= mark.count; }

bool any_work_unfinished(void) { return busy_streams != NULL; }

static void start(Work *work) {
    work->running = true;
    work->start = model_time;
    work->end = model_time + work->duration;
    if (work->on_start)
        work->on_start(work);
}

static void retire_head(Stream *stream) {
    Work *work = stream->head;
    stream->head = work->next;
    stream->finished++;
    stream->overlap_from = work->start;
    stream->overlap_until = work->can_be_overlapped ? work->end : 0;
    stream->slots_taken -= work->takes_slot;
    watched_work -= work->on_poll != NULL;
    free(work);
    if (stream->head)
        return;
    Stream **link = &busy_streams;
    while (*link != stream)
        link = &(*link)->next_busy;
    *link = stream->next_busy;
}

/* Starts whatever can start, and returns the running work that ends first. */
static Work *next_to_finish(Time now) {
    Work *first = NULL;
    for (Stream *stream = busy_streams; stream; stream = stream->next_busy) {
        Work *work = stream->head;
        if (!work->running && reached(work->after))
            start(work);
        if (!work->running)
            continue;
        if (work->on_poll)
            work->on_poll(work, now);
        if (!first || work->end < first->end)
            first = work;
    }
    return first;
}

static void catch_up(void) {
    Time now = now_ns();
    Work *work;
    while (!sticky_error && (work = next_to_finish(now)) && work->end <= now) {
        model_time = work->end;
        if (work->on_finish)
            work->on_finish(work);
        record_activity(work);
        retire_head(work->stream);
    }
    while (sticky_error && busy_streams)
        retire_head(busy_streams);
    model_time = now;
}

int lock_model(void) {
    pthread_mutex_lock(&lock);
    catch_up();
    return 0;
}

void unlock_model(int *unused) { pthread_mutex_unlock(&lock); }

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void drop_lock(void) { pthread_mutex_unlock(&lock); }

__attribute__((constructor)) static void keep_lock_usable_after_fork(void) {
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

static void *watch(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (;;) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        LOCK_MODEL();
        while (!watched_work)
            pthread_cond_wait(&watch_wanted, &lock);
    }
    return NULL;
}

static void wake_watcher(void) {
    static bool started;
    pthread_t thread;
    if (!started)
        started = pthread_create(&thread, NULL, watch, NULL) == 0;
    watched_work++;
    pthread_cond_signal(&watch_wanted);
}

void enqueue(Stream *stream, Work description) {
    Work *work = malloc(sizeof *work);
    *work = description;
    work->stream = stream;
    work->queued = model_time;
    work->correlation = current_correlation;
    if (stream->head) {
        stream->tail->next = work;
    } else {
        stream->head = work;
        stream->next_busy = busy_streams;
        busy_streams = stream;
    }
    stream->tail = work;
    stream->submitted++;
    stream->slots_taken += work->takes_slot;
    if (work->on_submit)
        work->on_submit(work);
    if (work->on_poll)
        wake_watcher();
}

Status wait_for(Mark mark) {
    for (catch_up(); !reached(mark); lock_model()) {
        Work *next = next_to_finish(model_time);
        Time pause = next ? next->end - model_time : POLL_NS;
        if (watched_work && pause > POLL_NS)
            pause = POLL_NS;
        drop_lock();
        spend_host_time(pause);
    }
    return sticky_error;
}

void pause_unlocked(void) {
    drop_lock();
    spend_host_time(POLL_NS);
    lock_model();
}

uint64_t standin_pending(void) {
    LOCK_MODEL();
    uint64_t count = 0;
    for (Stream *stream = busy_streams; stream; stream = stream->next_busy)
        count += stream->submitted - stream->finished;
    return count;
}
