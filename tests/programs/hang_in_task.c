// Preloaded into a batch, it holds a task for ever when that makes the directory for its results.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int mkdir(const char *path, mode_t mode) {
    int failed = mkdirat(AT_FDCWD, path, mode);
    if (strstr(path, "/parts")) {
        dprintf(creat("task.pid", 0600), "%d\n", getpid());
        for (;;) pause();
    }
    return failed;
}
