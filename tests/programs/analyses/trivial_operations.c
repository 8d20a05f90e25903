// Each marked line is trivial a known number of times, or is a control that never is.
#include <math.h>

#define N 1024
#define KERNEL __attribute__((noinline)) void
#define EACH for (int i = 0; i < N; i++)

double sparse[N], dense[N], infinite[N], out[N];
long divisors[N], quotients[N];

KERNEL scale(void) {
    EACH
        out[i] = sparse[i] * dense[i]; // sparse product
}

KERNEL square(void) {
    EACH
        out[i] = dense[i] * dense[i]; // dense product
}

KERNEL invalid(void) {
    EACH
        out[i] = sparse[i] * infinite[i]; // zero times infinity
}

KERNEL divide(long dividend) {
    EACH
        quotients[i] = dividend / divisors[i]; // division
}

__attribute__((noinline)) double logarithm(double x) {
    return log(x); // tail call
}

double (*volatile function)(double) = cosh;

__attribute__((noinline)) double apply(double x) {
    return function(x); // jump through a pointer
}

KERNEL call(void) {
    EACH {
        out[i] = exp(sparse[i]);           // call of exp
        out[i] += apply(sparse[i]);
        out[i] += sinf(sparse[i]);         // call of sinf
        out[i] += pow(dense[i], divisors[i]); // call of pow
        out[i] += logarithm(divisors[i]);
        out[i] += cos(dense[i]);           // dense call
    }
}

int main(int count, char **arguments) {
    EACH {
        // Zeros come eight at a time, so that they fill whole vectors.
        sparse[i] = i / 8 % 4 ? 2.5 : 0;
        dense[i] = 3.5 + i;
        infinite[i] = INFINITY;
        divisors[i] = 1 + i % 8;
    }
    scale();
    square();
    invalid();
    divide(count + 1000);
    call();
    return !arguments;
}
