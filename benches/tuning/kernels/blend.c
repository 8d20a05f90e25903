/* Lays one image over another. */
#include "../kernel.h"

enum { PIXELS = 200000 };
static uint8_t front[PIXELS], back[PIXELS], alpha[PIXELS];

void prepare(void) {
    FILL(uint8_t, front, 256, 1);
    FILL(uint8_t, alpha, 256, 1);
}

void kernel(void) {
    for (int i = 0; i < PIXELS; i++) back[i] = (front[i] * alpha[i] + back[i] * (255 - alpha[i])) / 255;
}

RESULT(back)
