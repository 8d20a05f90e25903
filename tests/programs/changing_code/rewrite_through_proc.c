/* The program's text is written through /proc, by the program and by its child. */
#include "generate.h"
#include <sys/uio.h>

int patched(void);
asm(".text; patched: mov $1, %eax; ret");

int main(void) {
    char code[FUNCTION_SIZE], path[32];
    struct iovec vector = {code, sizeof code};
    CHECK(patched() == 1);
    int memory = open("/proc/self/mem", O_RDWR);
    skip_unless(pwrite(memory, "\xb8", 1, (off_t)patched) == 1, "/proc cannot write to code");
    REPEAT(way, 4) {
        generate(code, 10 + way);
        CHECK(lseek(memory, (off_t)patched, SEEK_SET) != -1);
        if (way == 0) CHECK(write(memory, code, sizeof code) > 0);
        if (way == 1) CHECK(pwrite(memory, code, sizeof code, (off_t)patched) > 0);
        if (way == 2) CHECK(writev(memory, &vector, 1) > 0);
        if (way == 3) CHECK(pwritev(memory, &vector, 1, (off_t)patched) > 0);
        CHECK(patched() == 10 + way);
    }

    generate(code, 20);
    pid_t child = fork();
    if (child == 0) _exit(pwrite(memory, code, sizeof code, (off_t)patched) < 0 || patched() != 13);
    CHECK(status_of(child) == 0 && patched() == 20);

    generate(code, 30);
    sprintf(path, "/proc/self/task/%d/mem", gettid());
    CHECK(pwrite(open(path, O_WRONLY), code, sizeof code, (off_t)patched) > 0);
    CHECK(patched() == 30);
    CHECK(madvise((void *)((long)patched & -PAGE), PAGE, MADV_DONTNEED) == 0);
    CHECK(patched() == 1);
}
