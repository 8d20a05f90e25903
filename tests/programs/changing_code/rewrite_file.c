/* Code in a private mapping follows its file, however that is written. */
#include "generate.h"
#include <sys/sendfile.h>
#include <sys/uio.h>

static char code[FUNCTION_SIZE];
static struct iovec vector = {code, sizeof code};

static int file_with(const char *name, int value) {
    int file = name ? open(name, O_RDWR | O_CREAT | O_TRUNC, 0600) : memfd_create("code", 0);
    generate(code, value);
    CHECK(pwrite(file, code, sizeof code, 0) == sizeof code);
    return file;
}

static char *map_file(int file, int protection, int flags) {
    char *memory = mmap(0, PAGE, protection, flags, file, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* Maps a file that nobody has open for writing, and runs it. */
static char *load(const char *name) {
    CHECK(close(file_with(name, 1)) == 0);
    char *function = map_file(open(name, O_RDONLY), RX, MAP_PRIVATE);
    CHECK(call(function) == 1);
    return function;
}

static void rewrite_in_each_way(char *function, int file) {
    REPEAT(way, 6) {
        int source = file_with("source", 10 + way);
        CHECK(lseek(file, 0, SEEK_SET) == 0);
        if (way == 0) CHECK(write(file, code, sizeof code) > 0);
        if (way == 1) CHECK(pwrite(file, code, sizeof code, 0) > 0);
        if (way == 2) CHECK(writev(file, &vector, 1) > 0);
        if (way == 3) CHECK(pwritev(file, &vector, 1, 0) > 0);
        if (way == 4) CHECK(sendfile(file, source, 0, sizeof code) > 0);
        if (way == 5) generate(map_file(file, RW, MAP_SHARED), 10 + way);
        CHECK(call(function) == 10 + way);
    }
}

int main(void) {
    char *function = load("opened_later");
    rewrite_in_each_way(function, open("opened_later", O_RDWR));

    REPEAT(is_named, 2) {
        int file = file_with(is_named ? "still_open" : 0, 1);
        function = map_file(file, RX, MAP_PRIVATE);
        CHECK(call(function) == 1);
        rewrite_in_each_way(function, file);
    }

    int file = file_with("only_mapped", 1);
    char *view = map_file(file, RW, MAP_SHARED);
    CHECK(close(file) == 0);
    function = map_file(open("only_mapped", O_RDONLY), RX, MAP_PRIVATE);
    CHECK(call(function) == 1);
    generate(view, 2);
    CHECK(call(function) == 2);

    function = load("by_child");
    pid_t child = fork();
    if (child == 0) _exit(file_with("by_child", 3) < 0);
    CHECK(status_of(child) == 0 && call(function) == 3);

    function = load("truncated");
    child = fork();
    if (child == 0) _exit(truncate("truncated", 0) + call(function));
    CHECK(status_of(child) == 128 + SIGBUS);
}
