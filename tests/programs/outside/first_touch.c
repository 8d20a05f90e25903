/* The main thread has the kernel fill fresh pages, and another thread is the first to load them. */
#include "cases.h"
#include <pthread.h>

#define PAGES __attribute__((aligned(4096))) volatile long
PAGES by_recv[WORDS], by_readv[WORDS], by_recvmmsg[WORDS], by_nothing[WORDS];
static char sevens[BYTES] = {7};

static void *load(void *unused) {
  for (int i = 0; i < WORDS; i++) by_recv[i], by_readv[i], by_recvmmsg[i], by_nothing[i];
  return NULL;
}

int main(void) {
  int sockets[2];
  pthread_t thread;
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets) == 0);
  for (int i = 0; i < 3; i++) CHECK(write(sockets[0], sevens, BYTES) == BYTES);
  recv(sockets[1], (void *)by_recv, BYTES, 0);
  readv(sockets[1], VECTOR((void *)by_readv), 2);
  recvmmsg(sockets[1], &(struct mmsghdr){MESSAGE((void *)by_recvmmsg)}, 1, 0, NULL);
  pthread_create(&thread, NULL, load, NULL);
  pthread_join(thread, NULL);
}
