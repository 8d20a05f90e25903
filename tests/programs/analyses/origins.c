// Each case brings zeros or ones to one multiplication, from another origin or by another path.
#define _GNU_SOURCE
#include <fcntl.h>
#include <immintrin.h>
#include <math.h>
#include <pthread.h>
#include <search.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define CASE(name) if (strcmp(argv[1], name) == 0)
enum { N = 1 << 11, BYTES = N * sizeof(double), READ_WRITE = PROT_READ | PROT_WRITE };

double a[N], b[N], untouched[N], table[N] = {[0 ... N - 1] = 1.0};
volatile double three = 3.0, sink;
volatile size_t bytes = BYTES;

APART void use(const double *values) {
    for (int i = 0; i < N; i++)
        sink = values[i] * three; // use
}

APART void subtract(double *values) {
    for (int i = 0; i < N; i++)
        values[i] = three - three; // subtract
}

APART void store_ones(double *values) {
    for (int i = 0; i < N; i++)
        ((volatile double *)values)[i] = 1.0; // literal
}

APART void store_zeros(double *values) {
    for (int i = 0; i < N; i++)
        ((volatile long *)values)[i] = 0; // immediate
}

APART int remainder_of(int x) {
    return x & ~(int)three; // return
}

APART void convert(double *values, int x) {
    for (int i = 0; i < N; i++)
        values[i] = (float)x;
}

APART int differs_after_a_jump(const void *key, const void *item) {
    jmp_buf here;
    if (setjmp(here) == 0)
        longjmp(here, 1);
    return key != item;
}

APART void truncate_fractions(double *values) {
    for (int i = 0; i < N; i++)
        values[i] = (int)(three / 4); // truncate
}

APART void shuffle(double *to, const double *zeros, const double *others) {
    for (int i = 0; i < N; i += 2) {
        __m128d mixed = _mm_shuffle_pd(_mm_loadu_pd(others + i), _mm_loadu_pd(zeros + i), 2);
        _mm_storeu_pd(to + i, _mm_unpackhi_pd(mixed, mixed));
    }
}

// Each takes its odd lanes from the first source, and spreads one of them.
__attribute__((target("avx2"))) APART void gather(double *to, const double *zeros, const double *others) {
    __m256i odd = _mm256_set_epi64x(-1, 0, -1, 0), places = _mm256_set_epi64x(0, 1, 2, 3);
    for (int i = 0; i < N; i += 4) {
        __m256d mixed = _mm256_loadu_pd(others + i);
        mixed = _mm256_mask_i64gather_pd(mixed, zeros + i, places, (__m256d)odd, 8);
        _mm256_storeu_pd(to + i, _mm256_permute4x64_pd(mixed, 0xff));
    }
}

__attribute__((target("avx2"))) APART void masked(double *to, const double *zeros) {
    __m256i odd = _mm256_set_epi64x(-1, 0, -1, 0);
    for (int i = 0; i < N; i += 4) {
        __m256d spread = _mm256_permute4x64_pd(_mm256_maskload_pd(zeros + i, odd), 0x55);
        _mm256_maskstore_pd(to + i, odd, spread);
        _mm256_maskstore_pd(to + i, ~odd, spread);
    }
}

APART void copy_string(void *to, const void *from, size_t size) {
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

APART void clear(double *values) {
    memset(values, 0, bytes); // memset
}

APART void *other_thread(void *values) {
    subtract(values);
    return 0;
}

static void handler(int number) {
    sink = number;
}

int main(int argc, char **argv) {
    int zeros = open("zeros", O_RDWR | O_CREAT, 0600);
    if (argc != 2 || ftruncate(zeros, BYTES) != 0)
        return 1;
    CASE("computed") subtract(a), use(a);
    CASE("literal") store_ones(a), use(a);
    CASE("immediate") store_zeros(a), use(a);
    CASE("overwritten") store_zeros(a), subtract(a), use(a);
    CASE("calls") convert(a, remainder_of(argc)), use(a);
    CASE("truncate") truncate_fractions(a), use(a);
    CASE("shuffle") subtract(b), shuffle(a, b, table), use(a);
    CASE("gather") subtract(b), gather(a, b, table), use(a);
    CASE("masked") subtract(b), masked(a, b), use(a);
    CASE("memcpy") subtract(b), memcpy(a, b, bytes), use(a);
    CASE("string") subtract(b), copy_string(a, b, BYTES), use(a);
    CASE("memset") store_ones(a), clear(a), use(a);
    CASE("bss") use(untouched);
    CASE("data") use(table);
    CASE("far") {
        subtract(a);
        for (int i = 0; i < 1500000; i++)
            sink = three;
        use(a);
    }
    CASE("signal") {
        signal(SIGUSR1, handler);
        subtract(a), raise(SIGUSR1), use(a);
    }
    CASE("thread") {
        pthread_t thread;
        pthread_create(&thread, 0, other_thread, a);
        pthread_join(thread, 0);
        use(a);
    }
    CASE("fork") {
        subtract(a);
        if (fork() == 0)
            use(a);
        else
            store_zeros(a), wait(0);
    }
    CASE("realloc") {
        double *small = malloc(64 * BYTES);
        subtract(small);
        use(realloc(small, 4096 * BYTES));
    }
    CASE("argument") {
        subtract(a);
        for (int i = 0; i < N; i++)
            sink = exp(a[i]); // call
    }
    CASE("library") {
        for (int i = 0; i < N; i++)
            a[i] = fdim(three, three); // fdim
        use(a);
    }
    CASE("jump in a callback") {
        size_t count = 1;
        void *found = lfind(a, b, &count, 8, differs_after_a_jump); // lfind
        for (int i = 0; i < N; i++)
            ((void *volatile *)a)[i] = found;
        use(a);
    }
    CASE("calloc") {
        double *used = malloc(BYTES);
        store_ones(used), free(used);
        use(calloc(N, sizeof(double))); // reused calloc
    }
    CASE("large calloc") use(calloc(64 * N, sizeof(double))); // fresh calloc
    CASE("brk") use(sbrk(BYTES)); // sbrk
    CASE("anonymous") use(mmap(0, BYTES, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)); // map
    CASE("file") use(mmap(0, BYTES, PROT_READ, MAP_PRIVATE, zeros, 0)); // file
    CASE("read") {
        store_zeros(a);
        sink = read(zeros, a, bytes); // input
        use(a);
    }
    CASE("readv") {
        struct iovec parts[] = {{b, BYTES / 2}, {a, BYTES}};
        subtract(a), lseek(zeros, BYTES / 4, SEEK_SET);
        sink = readv(zeros, parts, 2);
        use(a);
    }
    CASE("scatter") {
        struct iovec part = {a, BYTES};
        sink = readv(zeros, &part, 1); // scatter
        use(a);
    }
    CASE("other process") {
        double *shared = mmap(0, BYTES, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        subtract(shared);
        if (fork() == 0)
            store_ones(shared);
        else
            wait(0), use(shared);
    }
    return 0;
}
