// A child that borrows its parent's memory and stack, and one that becomes a new program.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include "waste.h"

KEEP void borrow(void) {
    spend();
    if (vfork() == 0) {
        spend();
        waste();
        _exit(0);
    }
    wait(0);
}
KEEP void spawn(char *self) {
    char *words[] = {self, "again", 0};
    pid_t child;
    posix_spawn(&child, self, 0, 0, words, 0);
    wait(0);
    waste();
    AFTER;
}

int main(int argc, char **argv) {
    if (argc == 1) {
        borrow();
        spawn(argv[0]);
    }
    waste();
    return 0;
}
