/* Results that differ in each run steer the program, so replay needs the real ones. */
#include "check.h"
#include <x86intrin.h>

__attribute__((target("rdrnd"))) int main(void) {
    unsigned long long random = 0, earlier, began = __rdtsc();
    unsigned cpu;
    skip_unless_cpu(__builtin_cpu_supports("rdrnd"), "this CPU has no rdrand");
    REPEAT(i, 100) {
        earlier = random;
        while (!_rdrand64_step(&random)) continue;
        CHECK(random != earlier);
        compute((random & 63) + (__rdtsc() & 63) + (__rdtscp(&cpu) & 63) + (cpu & 3));
    }
    CHECK(__rdtsc() > began);
}
