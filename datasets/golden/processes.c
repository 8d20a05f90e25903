// A parent, a forked child and a child that starts this program anew. They work at the same time,
// on heap blocks that the first child inherits, and report through a pipe.
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 3000, ROUNDS = 12 };

__attribute__((noinline)) static long work(volatile long *values, long factor) {
    long sum = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < COUNT; i++) {
            sum += values[i] * factor;
            values[i] = 0;
            values[i] = i % 16 ? 0 : round;
        }
    }
    return sum;
}

int main(int count, char **arguments) {
    long *values = calloc(COUNT, sizeof *values), sum = work(values, count);
    if (count > 1)
        return write(1, &sum, sizeof sum) < 0;
    int pipe_ends[2];
    if (pipe(pipe_ends) < 0)
        return 1;
    for (int child = 0; child < 2; child++) {
        if (fork() != 0)
            continue;
        dup2(pipe_ends[1], 1);
        if (child == 1)
            execl(arguments[0], arguments[0], "child", NULL);
        sum = work(values, 0);
        _exit(write(1, &sum, sizeof sum) < 0);
    }
    sum = work(values, 3);
    while (wait(NULL) > 0)
        sum += read(pipe_ends[0], values, sizeof *values);
    return sum < 0;
}
