// Waste of several kinds, with comments that a page might take for markup.
#define N 4096
#define KERNEL __attribute__((noinline)) void

double sparse[N], top[N], bottom[N], out[N];
volatile long last;

KERNEL slice(void) {
    for (int i = 0; i < N; i++)
        out[i] = sparse[i] * (top[i] / bottom[i]); // the trivial product </script><b>bold</b>
}

KERNEL overwrite(void) {
    for (int i = 0; i < 4 * N; i++)
        last = i; // the dead store <!-- <script>
}

int main(void) {
    for (int i = 0; i < N; i++) {
        sparse[i] = i % 8 ? 0 : 2.5;
        top[i] = 3.5 + i;
        bottom[i] = 2.25 + 3 * i;
    }
    for (int round = 0; round < 8; round++) {
        slice();
        overwrite();
    }
}
