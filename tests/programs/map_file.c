// Reads, byte by byte, the file that it is given, its other argument, and $SECRET.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

static void read_text(const volatile char *text) {
    while (*text) text++;
}

int main(int count, char **words) {
    if (count != 3) return 1;
    read_text(mmap(0, 4096, PROT_READ, MAP_PRIVATE, open(words[1], O_RDONLY), 0));
    read_text(words[2]);
    read_text(getenv("SECRET"));
    return 0;
}
