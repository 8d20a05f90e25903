/* An io_uring reads and writes buffers. With an argument, a kernel thread polls it. */
#include "cases.h"
#include <fcntl.h>
#include <liburing.h>
#include <sys/mman.h>

static struct io_uring ring;
static struct io_uring_sqe *request;
static int file, sockets[2];
static char sevens[BYTES];

static struct io_uring_sqe *next(void) { return request = io_uring_get_sqe(&ring); }

/* It sleeps rather than spins, which keeps the trace short, and does not enter the ring to wait. */
static void complete(int result) {
  struct io_uring_cqe *completion;
  CHECK(io_uring_submit(&ring) >= 0);
  while (io_uring_peek_cqe(&ring, &completion)) usleep(1000);
  CHECK(completion->res == result);
  io_uring_cqe_seen(&ring, completion);
}

static void receive_into_group(int group) {
  CHECK(write(sockets[1], sevens, BYTES) == BYTES);
  io_uring_prep_recv(next(), sockets[0], NULL, BYTES, 0);
  request->flags |= IOSQE_BUFFER_SELECT;
  request->buf_group = group;
  complete(BYTES);
}

SEND(write, io_uring_prep_write(next(), file, data, BYTES, 0); complete(BYTES))
SEND(writev, struct iovec *parts = VECTOR(data); io_uring_prep_writev(next(), file, parts, 2, 0); complete(BYTES))
SEND(fixed, io_uring_prep_write_fixed(next(), file, data, BYTES, 0, 0); complete(BYTES))
SEND(sendmsg, struct msghdr message = MESSAGE(data); io_uring_prep_sendmsg(next(), sockets[0], &message, 0); complete(BYTES))
/* The request is written before the buffer. */
SEND(late, complete(BYTES); io_uring_prep_write(next(), file, data, BYTES, 0))

RECEIVE(read, io_uring_prep_read(next(), file, data, BYTES, 0); complete(BYTES))
RECEIVE(readv, struct iovec *parts = VECTOR(data); io_uring_prep_readv(next(), file, parts, 2, 0); complete(BYTES))
RECEIVE(provided, io_uring_prep_provide_buffers(next(), data, BYTES, 1, 1, 0); complete(0); receive_into_group(1))
RECEIVE(buffer_ring,
        struct io_uring_buf_ring *buffers = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct io_uring_buf_reg description = {.ring_addr = (long)buffers, .ring_entries = 1, .bgid = 2};
        CHECK(io_uring_register_buf_ring(&ring, &description, 0) == 0);
        for (int round = 0; round < ROUNDS; round++) {
          io_uring_buf_ring_add(buffers, data, BYTES, 0, 0, 0);
          io_uring_buf_ring_advance(buffers, 1);
          receive_into_group(2);
        })
RECEIVE(nothing, io_uring_prep_nop(next()); complete(0))

int main(int count, char **arguments) {
  if (io_uring_queue_init(4, &ring, count > 1 ? IORING_SETUP_SQPOLL : 0) != 0) return 77;
  CHECK((file = open("file", O_RDWR | O_CREAT, 0600)) >= 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
  CHECK(io_uring_register_buffers(&ring, &(struct iovec){fixed_sent, BYTES}, 1) == 0);
  write_case(), writev_case(), fixed_case(), sendmsg_case();
  io_uring_prep_write(next(), file, late_sent, BYTES, 0);
  late_case();
  complete(BYTES);
  read_case(), readv_case(), provided_case(), buffer_ring_case(), nothing_case();
}
