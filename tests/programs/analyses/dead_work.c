// A quarter of `sparse` is zero. What that makes dead is known for each marked line.
#define N 1024
#define KERNEL __attribute__((noinline)) void
#define EACH for (int i = 0; i < N; i++)

double sparse[N], top[N], bottom[N], out[N], kept[N];

KERNEL slice(void) {
    EACH
        out[i] = sparse[i] * (top[i] / bottom[i]); // slice
}

KERNEL stored(void) {
    EACH
        out[i] = sparse[i] * (kept[i] = top[i] / bottom[i]); // stored
}

KERNEL chain(void) {
    EACH
        out[i] = sparse[i] * top[i] / bottom[i]; // chain
}

KERNEL fused(void) {
    EACH
        out[i] = sparse[i] * top[i] + bottom[i]; // fused
}

KERNEL dense(void) {
    EACH
        out[i] = top[i] * top[i] / bottom[i] + top[i]; // dense
}

int main(void) {
    EACH {
        // Zeros come eight at a time, so that they fill whole vectors.
        sparse[i] = i / 8 % 4 ? 2.5 : 0;
        top[i] = 3.5 + i;
        bottom[i] = 2.25 + 3 * i;
    }
    slice();
    stored();
    chain();
    fused();
    dense();
}
