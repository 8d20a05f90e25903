/* Names its generated code in a perf map, as JIT compilers do, and prints the map's path. */
#include "generate.h"

int main(void) {
    char *code = map(PAGE, RWX, MAP_PRIVATE), path[64];
    generate(code, 42);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *names = fopen(path, "w");
    CHECK(names && fprintf(names, "%lx %x Script:answer a.js:1\n", (long)code, FUNCTION_SIZE) > 0);
    REPEAT(i, 1000) CHECK(call(code) == 42);
    fputs(path, stdout);
}
