/* What the programs in this directory share. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define ROUNDS 3
#ifndef WORDS
#define WORDS 1024
#endif
#define BYTES (WORDS * 8)
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static void fill(volatile long *words, long round) {
  for (long i = 0; i < WORDS; i++) words[i] = round * WORDS + i;
}

/* In each round, fills two buffers and hands over `data`. Nothing reads the other. */
#define SEND(name, ...)                                     \
  long name##_sent[WORDS], name##_wasted[WORDS];            \
  static void name##_case(void) {                           \
    long *const data = name##_sent;                         \
    for (int round = 0; round < ROUNDS; round++) {          \
      fill(data, round);                                    \
      fill(name##_wasted, round);                           \
      __VA_ARGS__;                                          \
    }                                                       \
  }

/* Clears the first half of a buffer, and has all of it filled from outside. */
#define RECEIVE(name, ...)                                  \
  long name##_received[WORDS];                              \
  static void name##_case(void) {                           \
    long *const data = name##_received;                     \
    for (int i = 0; i < WORDS / 2; i++) ((volatile long *)data)[i] = 0; \
    __VA_ARGS__;                                            \
  }

#define VECTOR(start) ((struct iovec[]){{start, BYTES / 2}, {(char *)(start) + BYTES / 2, BYTES / 2}})
#define MESSAGE(start) {.msg_iov = VECTOR(start), .msg_iovlen = 2}
