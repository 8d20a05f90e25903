/* A child gives up root, then starts a thread, a process and another program. */
#include "check.h"

static void *work(void *unused) {
    return (void *)(long)getuid();
}

int main(int argc, char **argv) {
    if (argc > 1) return getuid() == 65534 ? 8 : 1;
    skip_unless(geteuid() == 0, "only root can become another user");
    int program = open(argv[0], O_RDONLY);
    pid_t child = fork();
    if (child == 0) {
        CHECK(setgid(65534) == 0 && setuid(65534) == 0);
        CHECK(join(start(work, 0)) == (void *)65534);
        if ((child = fork()) == 0) fexecve(program, (char *[]){argv[0], "again", 0}, environ);
        return status_of(child);
    }
    CHECK(status_of(child) == 8);
}
