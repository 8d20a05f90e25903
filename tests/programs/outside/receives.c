/* The kernel writes a buffer, in each of many ways. With an argument, it makes a call that nobody knows. */
#include "cases.h"
#include <aio.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static int file, sockets[2], ends[2];
static aio_context_t context;
static char sevens[BYTES];

static int feed(int descriptor) {
  CHECK(write(descriptor, sevens, BYTES) == BYTES);
  return sockets[1];
}

static void submit(int operation, void *buffer, long size) {
  struct iocb request = {.aio_lio_opcode = operation, .aio_fildes = file, .aio_buf = (long)buffer, .aio_nbytes = size};
  struct io_event event;
  CHECK(syscall(SYS_io_submit, context, 1, (struct iocb *[]){&request}) == 1);
  CHECK(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.res == BYTES);
}

RECEIVE(recv, CHECK(recv(feed(sockets[0]), data, BYTES, 0) == BYTES))
RECEIVE(truncating, CHECK(recv(feed(sockets[0]), data, BYTES, MSG_TRUNC) == BYTES))
RECEIVE(recvmsg, CHECK(recvmsg(feed(sockets[0]), &(struct msghdr)MESSAGE(data), 0) == BYTES))
RECEIVE(recvmmsg, CHECK(recvmmsg(feed(sockets[0]), &(struct mmsghdr){MESSAGE(data)}, 1, 0, NULL) == 1))
RECEIVE(vmsplice, feed(ends[1]); CHECK(vmsplice(ends[0], VECTOR(data), 2, 0) == BYTES))
RECEIVE(local, CHECK(process_vm_readv(getpid(), VECTOR(data), 2, VECTOR(sevens), 2, 0) == BYTES))
RECEIVE(remote, CHECK(process_vm_writev(getpid(), VECTOR(sevens), 2, VECTOR(data), 2, 0) == BYTES))
RECEIVE(io_submit, submit(IOCB_CMD_PREAD, data, BYTES))
RECEIVE(io_submit_vector, submit(IOCB_CMD_PREADV, VECTOR(data), 2))
RECEIVE(aio_read, static struct aiocb request; request = (struct aiocb){.aio_fildes = file, .aio_buf = data, .aio_nbytes = BYTES};
        CHECK(aio_read(&request) == 0); aio_suspend((const struct aiocb *[]){&request}, 1, NULL); CHECK(aio_return(&request) == BYTES))
RECEIVE(interfaces, CHECK(ioctl(sockets[0], SIOCGIFCONF, &(struct ifconf){BYTES, {(char *)data}}) == 0))
RECEIVE(proc_mem, CHECK(pwrite(open("/proc/self/mem", O_RDWR), sevens, BYTES, (long)data) == BYTES))
/* The file ends after a quarter of the buffer. */
RECEIVE(short, CHECK(preadv(file, VECTOR(data), 2, BYTES / 4 * 3) == BYTES / 4))
RECEIVE(nothing, isatty(file))

int main(int count, char **arguments) {
  memset(sevens, 7, BYTES);
  CHECK((file = open("file", O_RDWR | O_CREAT, 0600)) >= 0 && pipe(ends) == 0);
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets) == 0 && syscall(SYS_io_setup, 4, &context) == 0);
  feed(file);
  recv_case(), truncating_case(), recvmsg_case(), recvmmsg_case(), vmsplice_case(), local_case(), remote_case();
  io_submit_case(), io_submit_vector_case(), aio_read_case(), short_case(), nothing_case();
  interfaces_case(), proc_mem_case();
  volatile char *shared = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  for (int i = 0; i < BYTES; i++) shared[i] = 0;
  if (count > 1) syscall(1000);
}
