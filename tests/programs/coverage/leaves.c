/* Wastes nothing. With "self" or "child", that process first sets gs, and so runs on untraced. With
   "crash" or "fail", it ends so before its work. */
#include "check.h"
#include <asm/prctl.h>

static long words[2];

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (strcmp(mode, "crash") == 0) raise(SIGSEGV);
    if (strcmp(mode, "fail") == 0) return 3;
    unsigned long state = 1;
    REPEAT(i, 200000) state = state * 6364136223846793005 + 1442695040888963407;
    pid_t child = strcmp(mode, "child") == 0 ? fork() : -1;
    if (strcmp(mode, "self") == 0 || child == 0) syscall(SYS_arch_prctl, ARCH_SET_GS, words);
    return child > 0 ? status_of(child) : state == 0;
}
