/* Takes all but 64 MiB of what its limit leaves, while one thread sleeps and another computes.
 * The first argument says how. With a second, `v` or `d`, it first sets that limit on itself. */
#include "check.h"
#include <sys/resource.h>
#include <sys/shm.h>

#define MIB (1ul << 20)

static volatile int is_done;
static int gate[2];
static pthread_barrier_t all;

static void *sleep_or_compute(void *sleeps) {
    char byte;
    uint64_t expected = compute(500);
    pthread_barrier_wait(&all);
    if (sleeps) CHECK(read(gate[0], &byte, 1) == 1);
    do CHECK(compute(500) == expected);
    while (!is_done);
    return 0;
}

static size_t limit_of(int resource) {
    struct rlimit limit;
    CHECK(getrlimit(resource, &limit) == 0);
    return limit.rlim_cur;
}

static __attribute__((noinline)) void use_stack(size_t size) {
    volatile char *frame = __builtin_alloca(size);
    frame[0] = 1;
    CHECK(frame[0] == 1);
}

static char *take(const char *how, size_t size) {
    if (!strcmp(how, "malloc")) return malloc(size);
    if (!strcmp(how, "brk")) return sbrk(size);
    if (!strcmp(how, "mremap")) return mremap(map(PAGE, RW, MAP_PRIVATE), PAGE, size, MREMAP_MAYMOVE);
    if (!strcmp(how, "shmat")) {
        int id = shmget(IPC_PRIVATE, size, 0600 | SHM_NORESERVE);
        char *memory = shmat(id, 0, 0);
        shmctl(id, IPC_RMID, 0);
        return memory;
    }
    char *memory = map(size, PROT_NONE, MAP_PRIVATE);
    if (!strcmp(how, "mprotect")) protect(memory, size, RW);
    else REPEAT(i, size / MIB / 16) protect(memory + i * 16 * MIB, 16 * MIB, RW);
    return memory;
}

int main(int argc, char **argv) {
    CHECK(pipe(gate) == 0);
    pthread_barrier_init(&all, 0, 3);
    pthread_attr_t small;
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, MIB) == 0);
    CHECK(pthread_setattr_default_np(&small) == 0);
    pthread_t sleeper = start(sleep_or_compute, 1), worker = start(sleep_or_compute, 0);
    pthread_barrier_wait(&all);
    if (argc > 2) {
        struct rlimit limit = {1024 * MIB, 1024 * MIB};
        CHECK(setrlimit(argv[2][0] == 'v' ? RLIMIT_AS : RLIMIT_DATA, &limit) == 0);
    }
    size_t space = limit_of(RLIMIT_AS), data = limit_of(RLIMIT_DATA);
    size_t size = (space < data ? space : data) - 64 * MIB;
    CHECK(mmap(0, 4 * size, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
    if (!strcmp(argv[1], "stack")) {
        use_stack(size);
    } else {
        volatile char *memory = take(argv[1], size);
        CHECK(memory && memory != MAP_FAILED);
        REPEAT(i, 64) memory[i * 8 * MIB] = i;
        REPEAT(i, 64) CHECK(memory[i * 8 * MIB] == i);
    }
    is_done = 1;
    CHECK(write(gate[1], "", 1) == 1);
    join(sleeper);
    join(worker);
    pid_t child = fork();
    if (child == 0) _exit(compute(100) == 0);
    CHECK(status_of(child) == 0);
}
