// Each marked load gets a known number of redundant zeros.
#define N 1000
#define EACH for (register long i = 0; i < N; i++)

static volatile long small[N], full[N];
static volatile int mixed[N];
static volatile double sparse[N], dense[N], sum;

int main(void) {
    EACH {
        small[i] = 1 + i % 200;
        full[i] = -1 - i;
        mixed[i] = i % 10 ? 0x100 : 0x1000001;
        sparse[i] = i % 4 == 0 ? 1 : i % 2 ? 0.0 : -0.0;
        dense[i] = 1;
    }
    register double real = 0;
    EACH (void)small[i];    // small
    EACH (void)full[i];     // control: full
    EACH (void)mixed[i];    // mixed
    EACH real += sparse[i]; // sparse
    EACH real += dense[i];  // control: dense
    sum = real;
}
