/* What the self-checking programs share. They exit with 0, with 1 and the failed check, or with
   the reason why they cannot run here: 77 if it is the system, and 78 if it is the CPU. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define PAGE 4096
#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define REPEAT(i, count) for (long i = 0; i < (long)(count); i++)
#define REGISTERS(context) (((ucontext_t *)(context))->uc_mcontext.gregs)
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

static inline void fail(const char *file, int line, const char *condition) {
    dprintf(2, "%s:%d: %s is false (errno %d)\n", file, line, condition, errno);
    _exit(1);
}

static inline void skip_unless(int condition, const char *reason) {
    if (!condition) {
        puts(reason);
        exit(77);
    }
}

static inline void skip_unless_cpu(int condition, const char *reason) {
    if (!condition) {
        puts(reason);
        exit(78);
    }
}

/* Waits for a child, and returns its status as a shell gives it. */
static inline int status_of(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static inline char *map(size_t size, int protection, int flags) {
    void *memory = mmap(0, size, protection, flags | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return (char *)memory;
}

static inline void protect(void *memory, size_t size, int protection) {
    CHECK(mprotect(memory, size, protection) == 0);
}

static inline void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {};
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO | flags;
    CHECK(sigaction(number, &action, 0) == 0);
}

/* Blocks or unblocks one signal. */
static inline void mask(int how, int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    CHECK(pthread_sigmask(how, &set, 0) == 0);
}

/* Sends SIGALRM with this period, or no more if it is 0. */
static inline void tick_every(long microseconds) {
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    CHECK(setitimer(ITIMER_REAL, &timer, 0) == 0);
}

static inline pthread_t start(void *(*function)(void *), long argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, 0, function, (void *)argument) == 0);
    return thread;
}

static inline void *join(pthread_t thread) {
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return result;
}

/* Runs a function in this many threads, the calling one included, and passes each its number. */
static inline void in_threads(long count, void *(*function)(void *)) {
    pthread_t others[count];
    REPEAT(i, count - 1) others[i] = start(function, i + 1);
    function(0);
    REPEAT(i, count - 1) join(others[i]);
}

/* Some work with loads, stores and branches, whose result depends only on `rounds`. */
static inline uint64_t compute(long rounds) {
    volatile uint64_t table[64] = {0};
    uint64_t value = 1;
    REPEAT(i, rounds) {
        value = value * 6364136223846793005 + table[value >> 58] + i;
        if (value & 1024) table[i & 63] = value;
    }
    return value;
}
