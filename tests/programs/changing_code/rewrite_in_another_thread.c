/* One thread keeps calling a function while another patches its constant. */
#include "generate.h"

static char *code;
static volatile int seen;

static void *keep_calling(void *unused) {
    while (seen < 50) {
        int value = call(code);
        CHECK(value == seen || value == seen + 1);
        seen = value;
    }
    return 0;
}

int main(void) {
    /* The constant is aligned, so that it changes at once. */
    generate(code = map(PAGE, RWX, MAP_PRIVATE) + 3, 0);
    pthread_t thread = start(keep_calling, 0);
    REPEAT(i, 50) {
        *(volatile int *)(code + 1) = i + 1;
        while (seen == i) usleep(100);
    }
    join(thread);
}
