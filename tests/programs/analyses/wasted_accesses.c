// Each marked line wastes a known amount, or is a control that wastes nothing.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define N 1000
#define EACH for (register long i = 0; i < N; i++)

static volatile long dead[N], live[N], half[N], silent[N], fresh[N], loaded[N], changed[N];
static volatile long written[N], gathered[N], sent[N], refilled[N], handed[N], forked[N];
static volatile long interrupted[N], positioned[N], asked[N];
static char large[1 << 20];
static volatile double close_values[N];
static pthread_barrier_t barrier;

static void *reader(void *unused) {
    pthread_barrier_wait(&barrier);
    EACH (void)handed[i];
    pthread_barrier_wait(&barrier);
    return unused;
}

static void handler(int signal, siginfo_t *info, void *context) {
    ((volatile ucontext_t *)context)->uc_mcontext.gregs[REG_R11] = 12345; // control: signal frame
}

static inline __attribute__((always_inline)) void fill(int byte) {
    void *place = large;
    long size = sizeof large;
    __asm__ volatile("rep stosb" : "+D"(place), "+c"(size) : "a"(byte) : "memory"); // long string
}

static volatile long *map(void *place, int flags) {
    return mmap(place, sizeof dead, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
}

int main(void) {
    EACH dead[i] = i + 1; // dead
    EACH dead[i] = i + 2; // killer

    EACH live[i] = i + 1; // control: read
    EACH (void)live[i];   // control: first load
    EACH live[i] = i + 2;

    EACH half[i] = i + 1; // half dead
    EACH (void)*(volatile int *)&half[i];
    EACH half[i] = i + 2;

    EACH silent[i] = i + 1; // last writer
    EACH silent[i] = i + 1; // silent
    EACH fresh[i] = 0;      // first touch

    EACH (void)loaded[i]; // earlier load
    EACH (void)loaded[i]; // redundant

    EACH (void)changed[i];
    EACH changed[i] = i + 1;
    EACH (void)changed[i]; // control: changed

    EACH close_values[i] = 1000;
    EACH close_values[i] += 1; // nearly silent

    int null = open("/dev/null", O_WRONLY), zero = open("/dev/zero", O_RDONLY), pair[2];
    EACH written[i] = i + 1; // control: write
    if (write(null, (void *)written, sizeof written) < 0) return 1;
    EACH written[i] = i + 2;

    struct iovec part = {(void *)gathered, sizeof gathered};
    EACH gathered[i] = i + 1; // control: gather
    if (writev(null, &part, 1) < 0) return 1;
    EACH gathered[i] = i + 2;

    part.iov_base = (void *)sent;
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    EACH sent[i] = i + 1; // control: sendmsg
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) || sendmsg(pair[0], &message, 0) < 0) return 1;
    EACH sent[i] = i + 2;

    EACH refilled[i] = i + 1; // refilled by the kernel
    if (read(zero, (void *)refilled, sizeof refilled / 2) < 0) return 1;

    register volatile long *shared = map(0, MAP_SHARED), *private = map(0, MAP_PRIVATE);
    EACH shared[i] = i + 1; // control: shared
    EACH shared[i] = i + 2;

    EACH (void)private[i];
    EACH private[i] = i + 1; // control: unmapped
    map((void *)private, MAP_PRIVATE | MAP_FIXED);
    EACH (void)private[i]; // control: mapped anew
    EACH private[i] = i + 2;

    register volatile long *heap = sbrk(sizeof dead);
    EACH heap[i] = i + 1; // growing heap
    sbrk(1 << 20);
    EACH heap[i] = i + 2;

    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, 0);
    EACH interrupted[i] = i + 1; // across signals
    raise(SIGUSR1);
    raise(SIGUSR1);
    EACH interrupted[i] = i + 2;

    fill(1);
    fill(2);

    int segment = shmget(IPC_PRIVATE, sizeof dead, 0600);
    register volatile long *attached = shmat(segment, 0, 0);
    shmctl(segment, IPC_RMID, 0);
    if (attached == (void *)-1) return 1;
    EACH attached[i] = i + 1; // control: segment
    EACH attached[i] = i + 2;

    part.iov_base = (void *)positioned;
    EACH positioned[i] = i + 1; // control: pwritev
    if (pwritev(null, &part, 1, 0) < 0) return 1;
    EACH positioned[i] = i + 2;

    EACH asked[i] = i + 1; // control: ioctl
    ioctl(null, TIOCSWINSZ, asked);
    EACH asked[i] = i + 2;

    register volatile long *moved = map(0, MAP_PRIVATE);
    EACH moved[i] = i + 1; // control: mremap
    mremap((void *)moved, sizeof dead, sizeof dead, MREMAP_MAYMOVE | MREMAP_FIXED, map(0, MAP_PRIVATE));
    map((void *)moved, MAP_PRIVATE | MAP_FIXED);
    EACH moved[i] = i + 2;

    EACH forked[i] = i + 1; // control: fork
    if (fork() == 0) {
        EACH shared[i] = i + 3; // control: inherited mapping
        EACH shared[i] = i + 4;
        _exit(forked[0]);
    }
    wait(0);
    EACH forked[i] = i + 2;

    pthread_t thread;
    pthread_barrier_init(&barrier, 0, 2);
    pthread_create(&thread, 0, reader, 0);
    EACH handed[i] = i + 1; // control: other thread
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    EACH handed[i] = i + 2;
    pthread_join(thread, 0);
    return 0;
}
