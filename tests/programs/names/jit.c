/* Compiles functions over one another, as JIT compilers do, and prints its perf map's path. Each
   function stores to one place as often as it is told. With an argument, the map is not buffered. */
#include "../changing_code/generate.h"

static FILE *names;
static long cells[4];

/* `nop` so many times; mov %rsi or %rdx, (%rdi); dec %rsi; jne back; ret */
static void compile(char *at, const char *name, int padding, char source) {
    memset(at, 0x90, padding);
    memcpy(at + padding, (char[]){0x48, 0x89, source, 0x48, 0xff, 0xce, 0x75, 0xf8, 0xc3}, 9);
    fprintf(names, "%lx %x %s\n", (long)at, padding + 9, name);
}

static void run(char *at, long *cell, long times) {
    asm volatile("" : : : "memory");
    ((void (*)(long *, long))at)(cell, times);
}

int main(int count, char **words) {
    char *code = map(PAGE, RWX, MAP_PRIVATE), path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    CHECK(words && (names = fopen(path, "w")));
    if (count > 1) {
        setvbuf(names, NULL, _IOLBF, 0);
        compile(code, "never_run", 0, 0x07);
    }
    compile(code, "first", 0, 0x37);
    run(code, &cells[0], 1001);
    compile(code, "second_of_the_same_size", 0, 0x17);
    run(code, &cells[1], 2001);
    compile(code, "longer", 20, 0x37);
    run(code, &cells[2], 3001);
    compile(code + 16, "inside", 1, 0x37);
    run(code + 16, &cells[3], 4001);
    compile(code, "too_late", 40, 0x07);
    fclose(names);
    fputs(path, stdout);
}
