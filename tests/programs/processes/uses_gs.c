/* The program sets gs, by a system call or (given an argument) by wrgsbase, and reads through it.
 */
#include "check.h"
#include <asm/hwcap2.h>
#include <asm/prctl.h>
#include <sys/auxv.h>

int main(int argc, char **argv) {
    long words[] = {11, 22}, value;
    if (argc > 1) {
        skip_unless_cpu(getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE, "this system has no wrgsbase");
        asm volatile("wrgsbase %0" : : "r"(words) : "memory");
    } else {
        CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, words) == 0);
    }
    asm volatile("mov %%gs:8, %0" : "=r"(value) : : "memory");
    CHECK(value == 22);
}
