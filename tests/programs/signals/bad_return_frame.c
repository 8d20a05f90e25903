/* `rt_sigreturn` with no frame to return through gets SIGSEGV at once. */
#include "check.h"

int main(void) {
    __asm__ volatile("xor %%esp, %%esp; syscall; 1: jmp 1b" : : "a"(15));
}
