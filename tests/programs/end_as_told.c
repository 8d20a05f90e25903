/* Prints to both streams, then exits with its argument, or raises the signal if that is negative. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int status = argc > 1 ? atoi(argv[1]) : 0;
    puts("to stdout");
    fputs("to stderr\n", stderr);
    fflush(stdout);
    return status < 0 ? raise(-status) : status;
}
