/* Children get SIGKILL at various moments, the first as it is born. */
#include "check.h"

int main(void) {
    REPEAT(i, 8) {
        pid_t child = fork();
        while (child == 0) {
            compute(1000);
            munmap(map(PAGE, RW, MAP_PRIVATE), PAGE);
        }
        if (i > 0) usleep(100 << i);
        CHECK(kill(child, SIGKILL) == 0 && status_of(child) == 128 + SIGKILL);
    }
}
