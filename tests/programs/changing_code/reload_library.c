/* Two libraries take turns at one address. */
#include "check.h"
#include <dlfcn.h>

static void *use(const char *path, const char *name, int expected) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    int (*function)(int) = dlsym(library, name);
    REPEAT(i, 1000) CHECK(function(10) == expected);
    CHECK(dlclose(library) == 0);
    return function;
}

int main(void) {
    void *address = use("./first_library", "first", 11);
    CHECK(use("./second_library", "second", 8) == address);
    CHECK(use("./first_library", "first", 11) == address);
}
