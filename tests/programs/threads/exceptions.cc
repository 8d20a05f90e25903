// Exceptions unwind through frames with destructors, in several threads.
#include "check.h"

struct Counted {
    int &count;
    ~Counted() { count++; }
};

__attribute__((noinline)) static void descend(long depth, int &destroyed) {
    Counted counted{destroyed};
    if (depth == 0) throw 42L;
    if (depth > 0) descend(depth - 1, destroyed);
}

static void *work(void *) {
    REPEAT(depth, 20) {
        int destroyed = 0;
        try {
            descend(depth, destroyed);
            CHECK(!"reached");
        } catch (long value) {
            CHECK(value == 42 && destroyed == depth + 1);
        }
    }
    return 0;
}

int main() {
    in_threads(3, work);
}
