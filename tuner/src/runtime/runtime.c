/* Preloaded into the tuned program. It decides nothing: when the process starts, and whenever a
 * plan of calls is used up, it connects to the tuner and does what that asks. mod.rs is the other
 * side. No descriptor stays open, since programs close those that they do not know. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define PAGE 4096
#define NOBODY UINT64_MAX

enum { LIST_MODULES, RESERVE, WRITE, LOOK_UP, CALL, ADOPT, PLAN };

HIDDEN uint64_t timed_thread, timed_version, original;
extern char __libc_single_threaded __attribute__((weak));

/* Our number with the tuner, or 0 before it has given us one. */
static uint64_t identity;
static char directory[sizeof(((struct sockaddr_un *)0)->sun_path) - 16];
static int tuner;

/* Each entry is the version to call, and then the time that the call took. */
static uint64_t plan[MAX_PLAN], planned, done;
static uint64_t wall_start, cpu_start;

/* In a file, so that the tuner can read it after a crash or during a hang. */
static volatile struct { uint64_t calls, running; } unshared, *state = &unshared;

static int receive(void *into, uint64_t size) {
    for (char *at = into; size > 0;) {
        ssize_t count = recv(tuner, at, size, 0);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return 0;
        at += count, size -= count;
    }
    return 1;
}

static void transmit(const void *from, uint64_t size) {
    for (const char *at = from; size > 0;) {
        ssize_t count = send(tuner, at, size, MSG_NOSIGNAL);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return;
        at += count, size -= count;
    }
}

static void answer(uint64_t word) { transmit(&word, sizeof word); }

/* The distance of a thread's variable from the thread pointer, which is the same in all threads. */
static uint64_t per_thread(void *address) {
    uint64_t pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return address ? (uint64_t)address - pointer : 0;
}

static int list_module(struct dl_phdr_info *module, size_t size, void *unused) {
    char own[PAGE] = "";
    const char *path = module->dlpi_name;
    if (!*path && readlink("/proc/self/exe", own, sizeof own - 1) > 0) path = own;
    if (!*path) return 0;
    answer(strlen(path));
    transmit(path, strlen(path));
    answer(module->dlpi_addr);
    answer(module->dlpi_tls_modid);
    answer(per_thread(module->dlpi_tls_data));
    return 0;
}

static uint64_t reserve(uint64_t address, uint64_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *got = mmap((void *)address, size, PROT_NONE, flags, -1, 0);
    if (got != MAP_FAILED && got != (void *)address) munmap(got, size);
    return got == (void *)address;
}

/* Memory stays writable: the program's own data may share the page. */
static int open_up(uint64_t address, uint64_t size) {
    uint64_t first = address / PAGE * PAGE;
    return !mprotect((void *)first, address + size - first, PROT_READ | PROT_WRITE | PROT_EXEC);
}

static void share_state(void) {
    char path[sizeof directory + 16];
    int file = open(strcat(strcpy(path, directory), "state"), O_RDWR | O_CLOEXEC);
    void *shared = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared != MAP_FAILED) state = shared;
    close(file);
}

/* A request is four words: what to do, two operands, and the size of the bytes that follow. */
static int serve(uint64_t operation, uint64_t a, uint64_t b, uint64_t size) {
    static char name[MAX_NAME + 1];
    switch (operation) {
    case LIST_MODULES:
        dl_iterate_phdr(list_module, 0);
        answer(0);
        return 1;
    case RESERVE:
        answer(reserve(a, b));
        return 1;
    case WRITE:
        if (!open_up(a, b) || !receive((void *)a, size)) return 0;
        answer(0);
        return 1;
    case LOOK_UP:
        if (!receive(name, size)) return 0;
        name[size] = 0;
        void *address = dlsym(RTLD_DEFAULT, name);
        answer(a ? per_thread(address) : (uint64_t)address);
        dlerror();
        return 1;
    case CALL:
        ((void (*)(uint64_t))a)(b);
        return 1;
    case ADOPT:
        identity = a, original = b;
        return 1;
    case PLAN:
        if (state == &unshared) share_state();
        if (receive(plan, size)) planned = size / sizeof *plan;
    }
    return 0;
}

static void consult_tuner(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strcat(strcpy(address.sun_path, directory), "socket");
    uint64_t times = done, request[4];
    planned = done = 0;
    int failed;
    tuner = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    do failed = connect(tuner, (struct sockaddr *)&address, sizeof address);
    while (failed && errno == EINTR);
    if (!failed) {
        transmit((uint64_t[]){identity, getpid(), times}, 3 * sizeof(uint64_t));
        transmit(plan, times * sizeof *plan);
        while (receive(request, sizeof request) && serve(request[0], request[1], request[2], request[3])) {}
    }
    close(tuner);
}

static uint64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

HIDDEN uint64_t before_call(void) {
    if (done == planned) {
        int error = errno;
        consult_tuner();
        errno = error;
    }
    if (!planned) {
        timed_thread = NOBODY;
        return original;
    }
    state->calls++;
    state->running = timed_version = plan[done];
    cpu_start = now(CLOCK_THREAD_CPUTIME_ID);
    wall_start = now(CLOCK_MONOTONIC);
    return timed_version;
}

HIDDEN void after_call(void) {
    if (timed_thread == NOBODY) return;
    uint64_t wall = now(CLOCK_MONOTONIC) - wall_start;
    uint64_t cpu = now(CLOCK_THREAD_CPUTIME_ID) - cpu_start;
    /* The wall clock is the finer one, but goes on while another process has the core. With
     * several threads, only it sees all the work. */
    int alone = &__libc_single_threaded && __libc_single_threaded;
    plan[done++] = alone && cpu < wall ? cpu : wall;
    state->running = 0;
}

static void after_fork(void) {
    if (timed_thread) timed_thread = NOBODY;
}

__attribute__((constructor)) static void start(void) {
    int error = errno;
    Dl_info own;
    if (!dladdr(start, &own)) return;
    size_t length = strrchr(own.dli_fname, '/') + 1 - own.dli_fname;
    if (length >= sizeof directory) return;
    memcpy(directory, own.dli_fname, length);
    pthread_atfork(0, 0, after_fork);
    consult_tuner();
    errno = error;
}
