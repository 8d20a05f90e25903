/* Two processes take turns through a shared mapping and a System V segment. */
#include "check.h"
#include <sys/shm.h>

int main(void) {
    volatile long *turn = (long *)map(PAGE, RW, MAP_SHARED);
    int id = shmget(IPC_PRIVATE, PAGE, 0600);
    volatile long *sum = shmat(id, 0, 0);
    CHECK(sum != MAP_FAILED && shmctl(id, IPC_RMID, 0) == 0);
    pid_t child = fork();
    for (long i = child == 0; i < 200; i += 2) {
        while (*turn != i) usleep(1);
        *sum += i;
        *turn = i + 1;
    }
    if (child == 0) return 0;
    CHECK(status_of(child) == 0 && *sum == 199 * 100 && shmdt((void *)sum) == 0);
}
