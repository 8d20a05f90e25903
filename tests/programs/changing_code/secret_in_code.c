/* Reads eight bytes from the file `secret`, and runs them as a constant in code. Its argument says how
 * they get there. */
#include "generate.h"
#include <dlfcn.h>

typedef long Function(void);
Function slot;
asm(".text; .balign 4096; .type slot, @function;"
    "slot: movabs $0x1111111111111111, %rax; ret; .balign 4096");

static char code[11] = {0x48, 0xb8, [10] = 0xc3};

/* Writes a copy of the library with the secret in its function, and loads that. */
static Function *load_copy(int file, const char *path) {
    static char bytes[1 << 17];
    long size = read(open("secret_library", O_RDONLY), bytes, sizeof bytes);
    memcpy(memmem(bytes, size, "\x48\xb8\x22\x22", 4), code, sizeof code);
    for (char *name; (name = memmem(bytes, size, "template", 8));) memcpy(name, code + 2, 8);
    CHECK(write(file, bytes, size) == size);
    return dlsym(dlopen(path, RTLD_NOW), "constant");
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    char path[64];
    Function *function = slot;
    CHECK(read(open("secret", O_RDONLY), code + 2, 8) == 8);
    if (!strcmp(how, "after")) slot();
    if (!strcmp(how, "before") || !strcmp(how, "after")) {
        protect(slot, PAGE, RWX);
        memcpy(slot, code, sizeof code);
        protect(slot, PAGE, RX);
    } else if (!strcmp(how, "proc")) {
        CHECK(pwrite(open("/proc/self/mem", O_RDWR), code, sizeof code, (off_t)slot) > 0);
    } else if (!strcmp(how, "anonymous")) {
        function = memcpy(map(PAGE, RWX, MAP_PRIVATE), code, sizeof code);
    } else if (!strcmp(how, "memfd")) {
        int file = memfd_create(strndup(code + 2, 8), 0);
        sprintf(path, "/proc/self/fd/%d", file);
        function = load_copy(file, path);
    } else if (!strcmp(how, "file")) {
        sprintf(path, "./%.8s.so", code + 2);
        function = load_copy(creat(path, 0700), path);
    }
    long result = function();
    CHECK(!strcmp(how, "nowhere") || !memcmp(&result, code + 2, 8));
}
