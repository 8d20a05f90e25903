/* A machine with two registers runs a short program over and over. */
#include "../kernel.h"

static uint8_t program[200];
static uint32_t state[2] = {1, 2};

void prepare(void) {
    FILL(uint8_t, program, 8, 1);
}

void kernel(void) {
    uint32_t a = state[0], b = state[1];
    for (int round = 0; round < 400; round++)
        for (size_t at = 0; at < sizeof program; at++) switch (program[at]) {
            case 0: a += b; break;
            case 1: b ^= a; break;
            case 2: a = a << 3 | a >> 29; break;
            case 3: b += round; break;
            case 4: a *= 5; break;
            case 5: b -= a >> 7; break;
            case 6: a = ~a; break;
            default: b++;
        }
    state[0] = a, state[1] = b;
}

RESULT(state)
