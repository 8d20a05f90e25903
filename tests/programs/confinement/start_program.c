/* Starts `./privileged` in the way that its argument names. */
#include "check.h"

int main(int argc, char **argv) {
    char *arguments[] = {"privileged", "^\\(Uid\\|CapPrm\\)", "/proc/self/status", 0}, path[32];
    int file = open("privileged", O_RDONLY);
    sprintf(path, "/proc/self/fd/%d", file);
    if (!strcmp(argv[1], "execve")) execv("privileged", arguments);
    if (!strcmp(argv[1], "fexecve")) fexecve(file, arguments, environ);
    if (!strcmp(argv[1], "link")) execv(path, arguments);
    if (!strcmp(argv[1], "script")) execl("script", "script", "/proc/self/status", NULL);
    if (!strcmp(argv[1], "execveat")) {
        int directory = open(".", O_PATH);
        CHECK(chdir("/") == 0);
        arguments[0] = "grep";
        syscall(SYS_execveat, directory, "privileged", arguments, environ, 0);
    }
    return 1;
}
