/* A shell in miniature. Runs the command after `--` as the foreground job of a new terminal, types
   each word before `--` at a prompt, and continues the job when Ctrl-Z has stopped it. */
#include "check.h"
#include <termios.h>

int main(int argc, char **argv) {
    char **command = argv;
    while (strcmp(*command++, "--")) continue;
    int keyboard = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC), output[2];
    CHECK(unlockpt(keyboard) == 0 && setsid() > 0 && pipe(output) == 0);
    int terminal = open(ptsname(keyboard), O_RDWR | O_CLOEXEC);
    pid_t job = fork();
    if (job == 0) {
        mask(SIG_BLOCK, SIGTTOU);
        CHECK(setpgid(0, 0) == 0 && tcsetpgrp(terminal, getpid()) == 0);
        mask(SIG_UNBLOCK, SIGTTOU);
        /* Tests that run in the background inherit these as ignored. */
        signal(SIGINT, SIG_DFL), signal(SIGTSTP, SIG_DFL);
        CHECK(dup2(terminal, 0) == 0 && dup2(output[1], 1) == 1 && execv(*command, command) == 0);
    }
    close(output[1]);
    char shown;
    for (char **keys = argv + 1; keys + 1 < command; keys++) {
        while (read(output[0], &shown, 1) == 1 && putchar(shown) != '>') continue;
        CHECK(write(keyboard, *keys, strlen(*keys)) > 0);
        if (**keys == CTRL('Z')) {
            int status;
            CHECK(waitpid(job, &status, WUNTRACED) == job && WIFSTOPPED(status));
            printf("stopped by %d\n", WSTOPSIG(status));
            CHECK(kill(-job, SIGCONT) == 0);
        }
    }
    while (read(output[0], &shown, 1) == 1) putchar(shown);
    return status_of(job);
}
