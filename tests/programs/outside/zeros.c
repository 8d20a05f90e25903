/* Multiplies by zeros that the program stored, and that the named call then wrote again. */
#include "cases.h"
#include <sys/syscall.h>

static double zeros[WORDS], factors[WORDS];
volatile double sum, other = 7;

int main(int count, char **arguments) {
  int sockets[2];
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets) == 0 && write(sockets[0], zeros, BYTES) == BYTES);
  for (int i = 0; i < WORDS; i++) ((volatile double *)factors)[i] = 0;
#define IS(name) (strcmp(arguments[1], name) == 0)
  if (IS("recvfrom")) recv(sockets[1], factors, BYTES, 0);
  if (IS("recvmmsg")) recvmmsg(sockets[1], &(struct mmsghdr){MESSAGE(factors)}, 1, 0, NULL);
  if (IS("process_vm_readv")) process_vm_readv(getpid(), VECTOR(factors), 2, VECTOR(zeros), 2, 0);
  if (IS("unknown")) syscall(1000, factors);
  for (int round = 0; round < 20; round++)
    for (int i = 0; i < WORDS; i++) sum = other / 3 * ((volatile double *)factors)[i]; // product
}
