// A function whose one silent store shows the context that it is called in.
#define KEEP __attribute__((noinline))
// After a call, this keeps it from becoming a tail call.
#define AFTER __asm__ volatile("nop")

static volatile int cell = 7;

KEEP static void waste(void) {
    cell = 7; // the store
}

// Long enough for key frames to fall into it.
KEEP static void spend(void) {
    for (int i = 0; i < 100000; i++) AFTER;
}
