// A child uses a block that its parent allocated.
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    volatile char *block = malloc(1000); // inherited
    if (fork() == 0) {
        for (int i = 0; i < 100; i++)
            block[i] = 1;
        _exit(0);
    }
    free((void *)block);
    wait(NULL);
}
