// Workloads that are slow for a known reason. Each prints the interval in which its victim was held up, and the
// time for which the culprit was at work in it, by their own readings of the clock.
//   cc -O1 -static -pthread causes.c -o causes
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MS 1000000LL

static long long origin, victim_start, victim_end, culprit_time;
static pthread_mutex_t locks[3] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static int pipes[4][2];

static long long read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

static long long now(void) { return read_clock(CLOCK_MONOTONIC); }

static void sleep_until(int milliseconds) {
    long long time = origin + milliseconds * MS;
    struct timespec until = {time / (1000 * MS), time % (1000 * MS)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

// Returns the time that it really took.
static long long spin(int milliseconds) {
    long long start = now();
    while (now() < start + milliseconds * MS) {}
    return now() - start;
}

static void become(const char *name, int cpu, int priority) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    struct sched_param parameters = {priority};
    prctl(PR_SET_NAME, name);
    sched_setaffinity(0, sizeof cpus, &cpus);
    sched_setscheduler(0, priority ? SCHED_FIFO : SCHED_OTHER, &parameters);
}

static void send(int pipe) { if (write(pipes[pipe][1], "x", 1) != 1) abort(); }
static void receive(int pipe) { char byte; if (read(pipes[pipe][0], &byte, 1) != 1) abort(); }

// chain: audio needs the lock of mixer, which needs that of cache, which needs that of store, which batch preempts.
static void hold(const char *name, int cpu, int priority, int own, int at) {
    become(name, cpu, priority);
    sleep_until(at);
    pthread_mutex_lock(&locks[own]);
    if (own > 0) { pthread_mutex_lock(&locks[own - 1]); pthread_mutex_unlock(&locks[own - 1]); }
    else spin(150);
    pthread_mutex_unlock(&locks[own]);
}
static void *store(void *unused) { hold("store", 1, 5, 0, 0); return unused; }
static void *cache(void *unused) { hold("cache", 0, 10, 1, 30); return unused; }
static void *mixer(void *unused) { hold("mixer", 0, 15, 2, 60); return unused; }
static void *batch(void *unused) {
    become("batch", 1, 40);
    sleep_until(120);
    culprit_time = spin(200);
    return unused;
}
static void *audio(void *unused) {
    become("audio", 0, 70);
    sleep_until(90);
    victim_start = now();
    pthread_mutex_lock(&locks[2]);
    victim_end = now();
    pthread_mutex_unlock(&locks[2]);
    return unused;
}

// pipeline: each job passes three stages on alternate CPUs. In one of them the second stage takes long.
enum { JOBS = 12, SLOW_JOB = 7 };
static void stage(const char *name, int number) {
    become(name, (number + 1) % 2, 0);
    for (int job = 0; job < JOBS; job++) {
        receive(number);
        if (number == 1 && job == SLOW_JOB) culprit_time = spin(180);
        else spin(4);
        send(number + 1);
    }
}
static void *parse(void *unused) { stage("parse", 0); return unused; }
static void *resize(void *unused) { stage("resize", 1); return unused; }
static void *encode(void *unused) { stage("encode", 2); return unused; }
static void *client(void *unused) {
    become("client", 0, 0);
    int marker = open("/sys/kernel/tracing/trace_marker", O_WRONLY);
    for (int job = 0; job < JOBS; job++) {
        sleep_until(50 * job);
        dprintf(marker, "B|%d|job", getpid());
        if (job == SLOW_JOB) victim_start = now();
        send(0);
        receive(3);
        if (job == SLOW_JOB) victim_end = now();
        dprintf(marker, "E|%d", getpid());
    }
    return unused;
}

// storm: a sampling timer fires on the CPU of solver as fast as it can.
static void *sampler(void *unused) {
    become("sampler", 0, 0);
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_SOFTWARE, .size = sizeof attributes, .config = PERF_COUNT_SW_CPU_CLOCK, .sample_period = 60000,
    };
    sleep_until(50);
    int counter = syscall(SYS_perf_event_open, &attributes, -1, 1, -1, 0);
    sleep_until(300);
    close(counter);
    return unused;
}
static void *solver(void *unused) {
    become("solver", 1, 0);
    sleep_until(0);
    spin(100);
    victim_start = now();
    spin(150);
    victim_end = now();
    spin(100);
    return unused;
}

// throttle: the script puts the program into a cgroup with a quota. All its time off the CPU is the quota's fault.
static void *worker(void *unused) {
    become("worker", 1, 0);
    sleep_until(0);
    long long used = read_clock(CLOCK_THREAD_CPUTIME_ID);
    victim_start = now();
    spin(900);
    victim_end = now();
    culprit_time = victim_end - victim_start - (read_clock(CLOCK_THREAD_CPUTIME_ID) - used);
    return unused;
}

// disk: reader waits for a lock that loader holds while it reads a slow disk.
static void *loader(void *unused) {
    become("loader", 0, 0);
    int disk = open("/dev/nullb0", O_RDONLY | O_DIRECT);
    void *block = aligned_alloc(4096, 4096);
    sleep_until(0);
    pthread_mutex_lock(&locks[0]);
    spin(60);
    long long start = now();
    if (pread(disk, block, 4096, 0) != 4096) abort();
    culprit_time = now() - start;
    pthread_mutex_unlock(&locks[0]);
    return unused;
}
static void *reader(void *unused) {
    become("reader", 1, 0);
    sleep_until(30);
    victim_start = now();
    pthread_mutex_lock(&locks[0]);
    victim_end = now();
    pthread_mutex_unlock(&locks[0]);
    return unused;
}

// crowd: four threads of one name share a CPU.
static void *compiler(void *unused) {
    become("compiler", 1, 0);
    sleep_until(0);
    spin(600);
    return unused;
}

static const struct { const char *name; void *(*threads[6])(void *); } WORKLOADS[] = {
    {"chain", {store, cache, mixer, batch, audio}},
    {"pipeline", {parse, resize, encode, client}},
    {"storm", {sampler, solver}},
    {"throttle", {worker}},
    {"disk", {loader, reader}},
    {"crowd", {compiler, compiler, compiler, compiler}},
};

int main(int count, char **arguments) {
    for (int i = 0; i < 4; i++) if (pipe(pipes[i])) abort();
    origin = now() + 300 * MS;
    for (size_t w = 0; count > 1 && w < sizeof WORKLOADS / sizeof *WORKLOADS; w++) {
        if (strcmp(arguments[1], WORKLOADS[w].name)) continue;
        pthread_t threads[6];
        for (int i = 0; WORKLOADS[w].threads[i]; i++) pthread_create(&threads[i], NULL, WORKLOADS[w].threads[i], NULL);
        for (int i = 0; WORKLOADS[w].threads[i]; i++) pthread_join(threads[i], NULL);
        printf("%s %lld %lld %lld\n", arguments[1], victim_start, victim_end, culprit_time);
    }
}
