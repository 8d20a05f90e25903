/* With every descriptor closed, then replaced, then used up, threads and children still start. */
#include "check.h"
#include <sys/resource.h>

static void *work(void *unused) {
    return (void *)compute(1000);
}

int main(void) {
    closefrom(0);
    CHECK(join(start(work, 0)) == work(0));
    CHECK(open("/dev/null", O_RDWR) == 0);
    REPEAT(i, 256) CHECK(dup2(0, i) == i);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}) == 0 && dup(0) == -1);
    pid_t child = fork();
    CHECK(join(start(work, 0)) == work(0));
    CHECK(child == 0 || status_of(child) == 0);
}
