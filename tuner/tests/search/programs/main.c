/* Calls into a file that holds no `main`, which may be in a library. */
#include <stdio.h>

extern unsigned long *history_pointer;
__thread int mains_per_thread = 9;
int run(void);

int main(void) {
    run();
    printf("%lu\n", *history_pointer);
}
