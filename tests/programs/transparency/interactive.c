/* Answers each line from its terminal until "end". With an argument it catches Ctrl-C, and tidies
   up before it stops for Ctrl-Z, as editors do. Each answer ends with a prompt. */
#include "check.h"

static void on_signal(int number, siginfo_t *info, void *context) {
    dprintf(1, "signal %d", number);
    if (number == SIGTSTP) {
        signal(SIGTSTP, SIG_DFL);
        raise(SIGTSTP);
    }
    if (number != SIGTSTP) dprintf(1, ">");
}

int main(int argc, char **argv) {
    CHECK(isatty(0) && tcgetpgrp(0) == getpgrp());
    handle(SIGCONT, on_signal, SA_RESTART);
    if (argc > 1)
        handle(SIGINT, on_signal, SA_RESTART), handle(SIGTSTP, on_signal, SA_RESTART | SA_NODEFER);
    char line[64] = "ready";
    do dprintf(1, "%s>", line);
    while (fgets(line, sizeof line, stdin) && strcmp(line, "end\n"));
}
