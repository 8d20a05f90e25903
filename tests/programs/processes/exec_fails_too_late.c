/* `exec` runs out of address space after the old program is gone, so the kernel sends SIGSEGV. */
#include "check.h"
#include <sys/resource.h>

char too_large[1 << 30];

int main(int argc, char **argv) {
    if (argc > 1) return 1;
    pid_t child = vfork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setrlimit(RLIMIT_AS, &(struct rlimit){256 << 20, 256 << 20});
        __asm__ volatile("pcmpeqd %%xmm7, %%xmm7" ::: "xmm7");
        execl(argv[0], argv[0], "again", NULL);
        _exit(2);
    }
    printf("%d\n", status_of(child));
}
