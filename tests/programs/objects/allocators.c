// Each way to get memory. A block of N bytes gets N / 10 stores of one byte, at its start.
#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALONE __attribute__((noipa)) static

static char variable[1100];
static __thread char own[1200] __attribute__((aligned(64)));
static __thread char odd[30] = {1};

ALONE void *use(void *block, int size) {
    for (int i = 0; i < size / 10; i++)
        ((volatile char *)block)[i] = 1;
    return block;
}

ALONE void *xmalloc(size_t size) {
    void *block = malloc(size);
    if (!block)
        abort();
    return block;
}

ALONE void *in_thread(void *block) {
    use(own, 1200);
    use(odd, 30);
    free(use(block, 1300));
    return NULL;
}

ALONE void window(void *block) { use(block, 1400); }

int main(void) {
    void *block;
    free(use(malloc(100), 100));     // malloc
    free(use(malloc(100), 100));     // same address
    block = use(calloc(4, 50), 200); // calloc
    block = use(realloc(block, 300), 300); // realloc
    volatile size_t too_much = -4096;
    if (realloc(block, too_much) || errno != ENOMEM)
        return 1;
    free(block);
    use(aligned_alloc(64, 640), 640); // aligned_alloc
    if (posix_memalign(&block, 256, 500)) // posix_memalign
        return 2;
    use(block, 500);
    use(xmalloc(600), 600); // wrapped
    free(use(malloc(1000000), 1000000)); // large
    block = mmap(NULL, 40960, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); // mmap
    munmap(use(block, 40960), 40960);
    use(variable, 1100);
    use(own, 1200);
    use(odd, 30);

    pthread_t thread;
    block = malloc(1300); // handed over
    pthread_create(&thread, NULL, in_thread, block);
    pthread_join(thread, NULL);
    window(malloc(1400)); // before the window

    int ends[2];
    block = malloc(700); // filled by the kernel
    if (pipe(ends) || write(ends[1], variable, 500) != 500 || read(ends[0], block, 700) != 500)
        return 3;
    return 0;
}
