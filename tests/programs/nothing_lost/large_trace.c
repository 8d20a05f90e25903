/* Reads 8 MiB of noise, which no trace can hold in less. */
#include "check.h"
#include <sys/random.h>

static uint64_t noise[8192];
static volatile uint64_t sum;

int main(void) {
    REPEAT(round, 128) {
        CHECK(getrandom(noise, sizeof noise, 0) == sizeof noise);
        REPEAT(i, 8192) sum += noise[i];
    }
    puts("finished");
}
