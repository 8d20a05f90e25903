// One thread, with recursion, heap blocks that come and go, a mapping, a signal and calls of libm.
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIDE = 48, NODES = 600, PAGES = 24 };

struct node {
    struct node *left, *right;
    long key, unused[3];
};

static double a[SIDE][SIDE], b[SIDE][SIDE], c[SIDE][SIDE];
static volatile long signals;

static void handle(int number) {
    signals += number;
}

__attribute__((noinline)) static void multiply(void) {
    memset(c, 0, sizeof c);
    for (int i = 0; i < SIDE; i++)
        for (int k = 0; k < SIDE; k++)
            for (int j = 0; j < SIDE; j++)
                c[i][j] += a[i][k] * b[k][j];
}

static struct node *insert(struct node *tree, long key) {
    if (!tree) {
        tree = calloc(1, sizeof *tree);
        tree->key = key;
    } else if (key < tree->key) {
        tree->left = insert(tree->left, key);
    } else {
        tree->right = insert(tree->right, key);
    }
    return tree;
}

static long fell(struct node *tree) {
    if (!tree)
        return 0;
    long sum = tree->key + fell(tree->left) + fell(tree->right);
    free(tree);
    return sum;
}

__attribute__((noinline)) static long use_mapping(int pipe_ends[2]) {
    volatile char *bytes = mmap(NULL, PAGES << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long sum = 0;
    for (int i = 0; i < PAGES << 12; i += 61)
        bytes[i] = i % 3;
    sum += write(pipe_ends[1], (char *)bytes + 4000, 200);
    sum += read(pipe_ends[0], (char *)bytes + 8100, 200);
    for (int i = 0; i < PAGES << 12; i += 122)
        sum += bytes[i];
    munmap((char *)bytes, PAGES << 12);
    return sum;
}

int main(void) {
    int pipe_ends[2];
    double sum = pipe(pipe_ends);
    signal(SIGUSR1, handle);
    for (int i = 0; i < SIDE * SIDE; i++) {
        a[i / SIDE][i % SIDE] = i % 5 ? 0 : i;
        b[i / SIDE][i % SIDE] = i % 7;
    }
    for (int round = 0; round < 3; round++) {
        multiply();
        struct node *tree = NULL;
        for (long i = 0; i < NODES; i++)
            tree = insert(tree, i * 7919 % NODES);
        raise(SIGUSR1);
        for (int i = 0; i < SIDE * 4; i++)
            sum += exp(a[i / SIDE][i % SIDE] / 1000);
        sum += fell(tree) + use_mapping(pipe_ends);
    }
    return sum < 0;
}
