/* Every kind of variable that versions must share. The output depends on each, in each call. */
#include <stdio.h>
#include <stdlib.h>

#include "clock.h"

struct wide { long parts[9]; };

double field[1001];
static double own_field[1001];
static unsigned long history;
static int started;
/* clang splits it at the levels that unroll its loop. */
static long few[6];
static __thread int per_thread = 5;
extern __thread int mains_per_thread;
unsigned long *history_pointer = &history;

static int bump(void) { static int count = 7; return count += 3; }
int (*hook)(void) = bump;

__attribute__((constructor)) static void start(void) { history += 11, started = 1; }

/* Its arguments fill the registers and spill to the stack. */
static __attribute__((noinline)) long double step(int a, int b, int c, int d, int e, int f, int g,
                                                  double x, struct wide wide) {
    static int count = 1;
    spend(COST);
    for (int i = 0; i < 1001; i++) field[i] += own_field[i] += x;
    for (int i = 0; i < 6; i++) history += few[i] += a ^ i;
    switch (a % 6) {
    case 0: history += bump(); break;
    case 1: history ^= count; break;
    case 2: history *= 3; break;
    case 3: history += per_thread++ * mains_per_thread++; break;
    case 4: history -= wide.parts[8]; break;
    default: history += started;
    }
    return ++count + b + c + d + e + f + g + 0.5L;
}

int run(void) {
    static int count = 2;
    long double sum = 0;
    for (int i = 0; i < 400; i++) {
        sum += step(i, 1, i / 2, 3, i / 3, 5, i / 4, 0.25 * i, (struct wide){.parts[8] = i});
        *history_pointer += hook() + count++;
    }
    printf("%s %lu %Lf %f %d\n", __FILE__, history, sum, field[1000], per_thread);
    return 0;
}
