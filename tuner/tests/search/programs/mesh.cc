// A method that recurses, throws through the dispatcher, and uses a static with a constructor.
#include <cstdio>

#include "clock.h"

struct Ledger {
    long total;
    Ledger() : total(std::printf("opened\n")) {}
    ~Ledger() { std::printf("closed at %ld\n", total); }
};
static Ledger ledger;

struct Entry {
    ~Entry() { ledger.total += 1000; }
};
inline int &visits() { static int count; return count; }

struct Mesh {
    virtual long refine(int step, int depth);
    long refine(double);
};

long Mesh::refine(double) { return 0; }

__attribute__((noinline)) long Mesh::refine(int step, int depth) {
    Entry entry;
    if (step % 7 == 0) throw step;
    spend(COST);
    ledger.total += ++visits();
    return depth ? refine(step, depth - 1) * 3 + step : 1;
}

int main() {
    Mesh mesh;
    long sum = 0;
    for (int step = 0; step < 400; step++) {
        try {
            sum += mesh.refine(step, 2);
        } catch (int thrown) {
            sum -= thrown;
        }
    }
    std::printf("%ld %d\n", sum, visits());
}
