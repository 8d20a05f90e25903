/* A parent reads and writes its child's memory. The arguments start the child, perhaps in a recorder. */
#include "cases.h"
#include <sys/mman.h>
#include <sys/wait.h>

enum { REQUESTS = 10, ANSWERS };

/* In text, so that only a trace that holds the parent shows what it does. */
static void ask(char verb, void *address) {
  char line[64] = {0};
  snprintf(line, sizeof line, "%c %d %p", verb, getpid(), address);
  CHECK(write(REQUESTS, line, sizeof line) == sizeof line && read(ANSWERS, line, 1) == 1);
}

/* Only the first round says where the buffer is. */
static void hand_over(void *address) {
  long message[8] = {'h', getpid(), (long)address};
  CHECK(write(REQUESTS, message, sizeof message) == sizeof message && read(ANSWERS, message, 1) == 1);
}

SEND(named, ask('r', data))
SEND(handed, hand_over(round == 0 ? data : NULL))
RECEIVE(named_write, ask('w', data))
RECEIVE(nothing, )

static void serve(int requests, int answers) {
  static long copy[WORDS], message[8];
  void *address = NULL;
  for (int child; read(requests, message, sizeof message) > 0; CHECK(write(answers, "", 1) == 1)) {
    char verb = message[0];
    if (verb == 'h') child = message[1], address = message[2] ? (void *)message[2] : address;
    else sscanf((char *)message + 1, "%d %p", &child, &address);
    CHECK((verb == 'w' ? process_vm_writev : process_vm_readv)(child, VECTOR(copy), 2, VECTOR(address), 2, 0) == BYTES);
  }
}

int main(int count, char **arguments) {
  if (strcmp(arguments[1], "named") == 0) return named_case(), named_write_case(), nothing_case(), 0;
  if (strcmp(arguments[1], "handed") == 0) return handed_case(), 0;
  int up[2], down[2], status;
  CHECK(pipe(up) == 0 && pipe(down) == 0);
  if (fork() == 0) dup2(up[1], REQUESTS), dup2(down[0], ANSWERS), execv(arguments[1], arguments + 1), exit(1);
  close(up[1]);
  serve(up[0], down[1]);
  return wait(&status), status != 0;
}
