/* Thousands of functions each run once, so signals arrive while the thread asks for their blocks. */
#include "check.h"

#define FOUR(each, n) each(n##0) each(n##1) each(n##2) each(n##3)
#define SIXTEEN(each, n) FOUR(each, n##0) FOUR(each, n##1) FOUR(each, n##2) FOUR(each, n##3)
#define BY_64(each, n) \
    SIXTEEN(each, n##0) SIXTEEN(each, n##1) SIXTEEN(each, n##2) SIXTEEN(each, n##3)
#define BY_256(each, n) BY_64(each, n##0) BY_64(each, n##1) BY_64(each, n##2) BY_64(each, n##3)
#define BY_1024(each, n) BY_256(each, n##0) BY_256(each, n##1) BY_256(each, n##2) BY_256(each, n##3)
#define ALL(each) BY_1024(each, 1) BY_1024(each, 2)

#define DEFINE(n) static uint64_t step##n(uint64_t hash) { return 31 * hash + n; }
#define NAME(n) step##n,
#define NUMBER(n) n,

ALL(DEFINE)
static uint64_t (*volatile steps[])(uint64_t) = {ALL(NAME)};
static const uint64_t numbers[] = {ALL(NUMBER)};

static void on_tick(int number, siginfo_t *info, void *context) {}

int main(void) {
    handle(SIGALRM, on_tick, 0);
    tick_every(1000);
    uint64_t found = 0;
    uint64_t expected = 0;
    REPEAT(i, sizeof numbers / sizeof *numbers) {
        found = steps[i](found);
        expected = 31 * expected + numbers[i];
    }
    tick_every(0);
    CHECK(found == expected);
}
