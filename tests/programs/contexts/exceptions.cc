// An exception that runs a destructor on its way out of two calls.
#include "waste.h"

namespace space {
struct Guard {
    KEEP ~Guard() { waste(); AFTER; }
};

KEEP void thrower(int value) { spend(); throw value; }
KEEP void guarded(int value) { Guard guard; thrower(value); }
KEEP void catcher(int value) {
    try {
        guarded(value);
    } catch (int) {
        cell = 7;
        waste();
    }
}
}

int main(int count, char **) {
    for (int i = 0; i < 3; i++) space::catcher(count);
    waste();
    return 0;
}
