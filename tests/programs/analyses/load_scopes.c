// Each marked load repeats an earlier one within a known loop, or within none.
#include <setjmp.h>
#include <signal.h>

static volatile long fixed, swept[50], row[8][10], pair[51], called[20], apart[30], once[40];
static volatile long chosen[8], thrown, handled;
static jmp_buf back;

__attribute__((noipa)) static int opaque(int number) {
    return number;
}

__attribute__((noipa)) static void scan(int length) {
    for (register int i = 0; i < length; i++)
        (void)called[i]; // called
}

__attribute__((noipa)) static void leave(int turns) {
    for (register int i = 0;; i++) {
        if (i == turns) longjmp(back, 1);
        (void)once[turns * 4 + i]; // control: left
    }
}

static void handler(int signal) {
    (void)handled; // handler
}

int main(void) {
    register int ten = opaque(10), fifty = opaque(50), eight = opaque(8);

    for (register int i = 0; i < fifty; i++) // loop of invariant
        (void)fixed;                         // invariant

    for (register int round = 0; round < ten; round++) // loop of sweep
        for (register int i = 0; i < fifty; i++)
            (void)swept[i]; // sweep

    for (register int i = 0; i < eight; i++)
        for (register int round = 0; round < fifty; round++) // loop of middle
            for (register int j = 0; j < ten; j++)
                (void)row[i][j]; // middle

    for (register int i = 0; i < fifty; i++) { // loop of neighbour
        (void)pair[i];                         // neighbour
        (void)pair[i + 1];
    }

    for (register int round = 0; round < ten; round++) // loop of called
        scan(20);

    for (register int i = 0; i < 3 * ten; i++)
        (void)apart[i];
    for (register int i = 0; i < 3 * ten; i++)
        (void)apart[i]; // apart

    for (register int i = 0; i < fifty; i++) { // loop of case
        switch (i % 6) {
        case 0: (void)chosen[0]; break;
        case 1: (void)chosen[1]; break;
        case 2: (void)chosen[2]; break;
        case 3: (void)chosen[3]; break;
        case 4: (void)chosen[4]; break; // case
        case 5: (void)chosen[5]; break;
        }
    }

    signal(SIGUSR1, handler);
    for (register int i = 0; i < ten; i++) // loop of handler
        raise(SIGUSR1);

    // A loop that is left by a long jump, and entered again, has not iterated.
    if (!setjmp(back)) leave(1);
    if (!setjmp(back)) leave(1);
}
