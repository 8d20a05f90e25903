// Two processes take turns to write neighbouring words, in each kind of memory that they can share.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#define TURNS 20
#define PAGE 4096

static volatile long *map(long size, int flags, int file, long offset) {
    return mmap(0, size, PROT_READ | PROT_WRITE, flags, file, offset);
}

int main(void) {
    char name[32], token = 0;
    int to_parent[2], to_child[2];
    snprintf(name, sizeof name, "/rewake-test-%d", getpid());
    int segment = shm_open(name, O_CREAT | O_EXCL | O_RDWR, 0600), file = fileno(tmpfile());
    shm_unlink(name);
    if (ftruncate(segment, PAGE) || ftruncate(file, 2 * PAGE) || pipe(to_parent) || pipe(to_child))
        return 1;
    int id = shmget(IPC_PRIVATE, PAGE, 0600);
    volatile long *system_v = shmat(id, 0, 0);
    shmctl(id, IPC_RMID, 0);
    volatile long *anonymous = map(PAGE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    volatile long *moved = map(PAGE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    volatile long *own = map(PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    int is_child = fork() == 0;
    if (is_child) {
        volatile long *place = map(PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        moved = mremap((void *)moved, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, place);
        system_v = shmat(id, 0, 0);
    }
    volatile long *posix = map(PAGE, MAP_SHARED, segment, 0);
    volatile long *second_page = is_child ? map(PAGE, MAP_SHARED, file, PAGE)
                                          : map(2 * PAGE, MAP_SHARED, file, 0) + PAGE / sizeof(long);
    int in = is_child ? to_child[0] : to_parent[0], out = is_child ? to_parent[1] : to_child[1];
    for (long turn = 0; turn < TURNS; turn++) {
        if ((is_child || turn > 0) && read(in, &token, 1) != 1)
            return 1;
        anonymous[is_child] = turn;     // anonymous
        moved[is_child] = turn;         // moved
        second_page[is_child] = turn;   // file
        posix[is_child] = turn;         // POSIX
        system_v[is_child] = turn;      // System V
        own[is_child] = turn;           // private
        if (write(out, &token, 1) != 1)
            return 1;
    }
    wait(0);
    return 0;
}
