/* A coroutine on its own stack yields numbers, then returns through its link. */
#include "check.h"

static ucontext_t consumer, producer;
static volatile long yielded;

static void produce(void) {
    REPEAT(i, 1000) {
        yielded = i * i;
        swapcontext(&producer, &consumer);
    }
    yielded = -1;
}

int main(void) {
    getcontext(&producer);
    producer.uc_stack = (stack_t){.ss_sp = map(16 * PAGE, RW, MAP_PRIVATE), .ss_size = 16 * PAGE};
    producer.uc_link = &consumer;
    makecontext(&producer, produce, 0);
    REPEAT(i, 1001)
    CHECK(swapcontext(&consumer, &producer) == 0 && yielded == (i < 1000 ? i * i : -1));
}
