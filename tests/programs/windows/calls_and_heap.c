/* Reaches `target` twice, through known calls and with known blocks live. Prints what a window that
   opens there must know, as lines of "call ADDRESS", "live ADDRESS SIZE ORIGIN" and "gone ADDRESS". */
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define APART __attribute__((noipa))

static jmp_buf back;
static char text[4096], *end = text;
#define NOTE(...) (end += sprintf(end, __VA_ARGS__))

APART void target(void) { NOTE("call %p\nwindow\n", __builtin_return_address(0)); }

APART static void middle(void) {
    NOTE("call %p\n", __builtin_return_address(0));
    target();
}

APART static void dive(int depth) {
    if (depth == 0)
        longjmp(back, 1);
    dive(depth - 1);
}

APART static void *allocate(int how, size_t size, void *old) {
    void *block = NULL;
    switch (how) {
    case 0: block = malloc(size); break;
    case 1: block = calloc(size / 2, 2); break;
    case 2: block = realloc(old, size); break;
    case 3: block = aligned_alloc(64, size); break;
    default: if (posix_memalign(&block, 256, size)) abort();
    }
    NOTE("live %p %zu %p\n", block, size, __builtin_return_address(0));
    return block;
}

static void *release(void *block) {
    free(block);
    return NULL;
}

int main(void) {
    void *small = malloc(24), *handed_over = malloc(5000);
    void *first = allocate(0, 1001, NULL);
    allocate(1, 2002, NULL);
    allocate(2, 300003, small);
    allocate(3, 4096, NULL);
    allocate(4, 5005, NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, release, handed_over);
    pthread_join(thread, NULL);
    NOTE("gone %p\n", handed_over);
    if (!setjmp(back))
        dive(20);
    middle();

    allocate(0, 60006, NULL);
    free(first);
    NOTE("gone %p\n", first);
    middle();
    return write(1, text, end - text) < 0;
}
