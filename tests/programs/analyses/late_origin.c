// A long run with a little waste, whose zeros come from solve() in two thirds of the executions.
#define APART __attribute__((noipa))
enum { N = 16, ROUNDS = 1500 };

double values[N];
volatile double three = 3.0, sink;
volatile unsigned long state = 12345;

APART void warm_up(void) {
    for (int i = 0; i < N; i++)
        values[i] = 0; // warm up
}

APART void solve(void) {
    for (int i = 0; i < N; i++)
        values[i] = three - three; // solve
}

APART void use(void) {
    for (int i = 0; i < N; i++)
        sink = values[i] * three;
}

APART void work(void) {
    unsigned long x = state;
    for (int i = 0; i < 5000; i++)
        x = (x ^ x >> 7) + 77;
    state = x;
}

int main(void) {
    warm_up();
    for (int round = 0; round < ROUNDS; round++) {
        if (round == ROUNDS / 3)
            solve();
        work();
        use();
    }
}
