// Finds the tax bracket of many incomes. Build with -DFIXED for the fix.
#include <stdio.h>
#include <stdlib.h>

#define BRACKETS 512

static double limit[BRACKETS];

// The first bracket whose limit is above the income. The last one's always is.
__attribute__((noinline)) static int bracket(double income) {
    int low = 0;
#ifdef FIXED
    for (int step = BRACKETS / 2; step > 0; step /= 2)
        low += limit[low + step - 1] <= income ? step : 0;
#else
    while (limit[low] <= income) low++; // the finding
#endif
    return low;
}

int main(int count, char **arguments) {
    for (int i = 0; i < BRACKETS; i++)
        limit[i] = (i + 1) * (i + 1.5);
    long sum = 0;
    for (long round = count > 1 ? atoi(arguments[1]) : 2000; round > 0; round--)
        sum += bracket(round * 7919 % (BRACKETS * BRACKETS));
    printf("%ld\n", sum);
}
