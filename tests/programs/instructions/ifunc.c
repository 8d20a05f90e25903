/* Calls functions whose code the loader chooses by CPU. */
#include "check.h"
#include <math.h>

int main(void) {
    char text[64];
    REPEAT(i, 5000) CHECK(strlen(memcpy(text, "some text", 10)) == 9 && sin(0.5 + i * 1e-5) > 0);
}
