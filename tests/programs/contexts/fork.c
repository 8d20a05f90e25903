// A child that goes on within its parent's calls, and returns from one.
#include <sys/wait.h>
#include <unistd.h>
#include "waste.h"

KEEP int split(void) {
    spend();
    if (fork()) return 0;
    spend();
    waste();
    return 1;
}
KEEP void parent(void) {
    if (split()) {
        waste();
        _exit(0);
    }
    wait(0);
}

int main(void) {
    parent();
    waste();
    return 0;
}
