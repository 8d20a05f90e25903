// Known amounts of each repeat, each beside a control that has none.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define N 1000
#define ALONE __attribute__((noipa)) static

static volatile int steps[N], ramp[N], twin[N];
static volatile double scale = 1.7, bias = 0.3, out[N];

ALONE void loads(void) {
    int sum = 0;
    for (int i = 0; i < N; i++)
        sum += steps[i]; // runs of 10
    for (int i = 0; i < N; i++) {
        sum += ramp[i]; // no two equal
        sum += twin[i]; // equal to another object
    }
    out[0] = sum;
}

ALONE void computations(void) {
    for (int i = 0; i < N; i++)
        out[i] = scale / bias; // invariant
    for (int i = 0; i < N; i++)
        out[i] = out[i] / ramp[i]; // other operands
}

ALONE void calls(int rounds) {
    for (int i = 0; i < rounds; i++) {
        out[0] = exp(steps[i % N] * 0.01); // exp in runs
        out[0] = powf(scale, steps[i % N]); // powf in runs
        out[0] = pow(scale, i % N); // one argument changes
        out[0] = sin(1 + i % N * 1e-9); // nearly the same
    }
}

int main(int count, char **arguments) {
    for (int i = 0; i < N; i++)
        steps[i] = i / 10, ramp[i] = twin[i] = i + 1;
    loads();
    computations();
    calls(count > 1 ? atoi(arguments[1]) : N);
}
