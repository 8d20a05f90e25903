/* The last thread maps memory and runs new code after the leader is gone. */
#include "check.h"

static void *outlive(void *leader) {
    CHECK(join((pthread_t)leader) == (void *)5);
    usleep(10000);
    char *text = map(PAGE, RW, MAP_PRIVATE);
    sprintf(text, "%.2f", 1.5);
    puts(text);
    return 0;
}

int main(void) {
    start(outlive, pthread_self());
    pthread_exit((void *)5);
}
