/* The kernel reads a buffer, in each of many ways. */
#include "cases.h"
#include <aio.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/syscall.h>

static int file, sockets[2], ends[2];
static aio_context_t context;
static char sink[BYTES];

static void submit(int operation, void *buffer, long size) {
  struct iocb request = {.aio_lio_opcode = operation, .aio_fildes = file, .aio_buf = (long)buffer, .aio_nbytes = size};
  struct io_event event;
  CHECK(syscall(SYS_io_submit, context, 1, (struct iocb *[]){&request}) == 1);
  CHECK(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.res == BYTES);
}

SEND(sendmsg, CHECK(sendmsg(sockets[0], &(struct msghdr)MESSAGE(data), 0) == BYTES))
SEND(sendmmsg, struct mmsghdr two[] = {{MESSAGE(sink)}, {MESSAGE(data)}}; CHECK(sendmmsg(sockets[0], two, 2, 0) == 2))
/* No instruction ever stores this `iovec`. */
SEND(vmsplice, static struct iovec whole = {vmsplice_sent, BYTES};
     CHECK(vmsplice(ends[1], &whole, 1, 0) == BYTES && read(ends[0], sink, BYTES) == BYTES))
SEND(local, CHECK(process_vm_writev(getpid(), VECTOR(data), 2, VECTOR(sink), 2, 0) == BYTES))
SEND(remote, CHECK(process_vm_readv(getpid(), VECTOR(sink), 2, VECTOR(data), 2, 0) == BYTES))
SEND(io_submit, submit(IOCB_CMD_PWRITE, data, BYTES))
SEND(io_submit_vector, submit(IOCB_CMD_PWRITEV, VECTOR(data), 2))
SEND(aio_write, static struct aiocb request; request = (struct aiocb){.aio_fildes = file, .aio_buf = data, .aio_nbytes = BYTES};
     CHECK(aio_write(&request) == 0); aio_suspend((const struct aiocb *[]){&request}, 1, NULL); CHECK(aio_return(&request) == BYTES))
SEND(proc_mem, CHECK(pread(open("/proc/self/mem", O_RDONLY), sink, BYTES, (long)data) == BYTES))
SEND(refused, CHECK(writev(-1, VECTOR(data), 2) < 0))
/* Everyday calls hide no dead store. */
SEND(everyday, int waiting; char name[16]; isatty(file); ioctl(ends[0], FIONREAD, &waiting); prctl(PR_GET_NAME, name);
     select(0, NULL, NULL, NULL, &(struct timeval){0}); getpgid(0); CHECK(pwrite(file, data, BYTES, 0) == BYTES))
SEND(unknown, syscall(1000, &data))

int main(void) {
  CHECK((file = open("file", O_RDWR | O_CREAT, 0600)) >= 0 && pipe(ends) == 0);
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0 && syscall(SYS_io_setup, 4, &context) == 0);
  sendmsg_case(), sendmmsg_case(), vmsplice_case(), local_case(), remote_case(), io_submit_case();
  io_submit_vector_case(), proc_mem_case(), refused_case(), everyday_case(), unknown_case(), aio_write_case();
}
