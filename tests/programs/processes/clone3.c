/* A process made by clone3, with a pidfd and no signal at its exit. */
#include "check.h"
#include <linux/sched.h>

int main(void) {
    int descriptor = -1;
    struct clone_args request = {.flags = CLONE_PIDFD, .pidfd = (uintptr_t)&descriptor};
    long child = syscall(SYS_clone3, &request, sizeof request);
    if (child == 0) _exit(7);
    skip_unless(child > 0 || errno != ENOSYS, "this system has no clone3");
    siginfo_t info;
    CHECK(waitid(P_PIDFD, descriptor, &info, WEXITED | __WALL) == 0);
    CHECK(info.si_pid == child && info.si_status == 7);
}
