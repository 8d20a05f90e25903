/* A program is started so often that later runs take over the blocks of earlier ones. Each is loaded
   elsewhere, and the last two differ: one takes another path, and one's file has other code. */
#include "check.h"

#include <sys/stat.h>

enum { RUNS = 7 };

extern char __executable_start[], faulting[], after_fault[];
int version(void), load_from(int *);
asm(".text; version: mov $1, %eax; ret\n"
    "load_from: xor %eax, %eax; faulting: mov (%rdi), %eax; after_fault: ret");

static volatile long counter;
static volatile long double wide = 2;

static void on_fault(int number, siginfo_t *info, void *context) {
    CHECK(REGISTERS(context)[REG_RIP] == (greg_t)faulting);
    REGISTERS(context)[REG_RIP] = (greg_t)after_fault;
    counter++;
}

static __attribute__((noinline)) void *return_address(void) { return __builtin_return_address(0); }

static int child(int run) {
    handle(SIGSEGV, on_fault, 0);
    CHECK(load_from(0) == 0 && counter == 1);
    CHECK((uintptr_t)return_address() - (uintptr_t)child < PAGE);
    REPEAT(i, 100000) counter++;
    wide *= run;
    printf("%ld %Lg %lx\n", counter, wide, compute(run == RUNS - 2 ? 1000 : 0));
    return version();
}

/* Leaves the file's size and time as they were. */
static void patch_version(const char *path) {
    struct stat status;
    int file = open(path, O_WRONLY);
    CHECK(fstat(file, &status) == 0);
    CHECK(pwrite(file, "\2", 1, (char *)version + 1 - __executable_start) == 1);
    CHECK(futimens(file, (struct timespec[]){status.st_atim, status.st_mtim}) == 0);
    CHECK(close(file) == 0);
}

static void copy_self(const char *path) {
    char buffer[PAGE];
    int from = open("/proc/self/exe", O_RDONLY), to = creat(path, 0700);
    for (long size; (size = read(from, buffer, PAGE)) > 0;) CHECK(write(to, buffer, size) == size);
    CHECK(close(to) == 0);
}

int main(int argc, char **argv) {
    if (argc > 1) return child(argv[1][0] - '0');
    copy_self("copy");
    REPEAT(run, RUNS) {
        int is_last = run == RUNS - 1;
        if (is_last) patch_version("copy");
        pid_t started = fork();
        if (started == 0) _exit(execl("copy", "copy", (char[]){'0' + run, 0}, NULL));
        CHECK(status_of(started) == 1 + is_last);
    }
}
