/* Computes in registers, and wastes nothing. */
int main(void) {
    unsigned long state = 1;
    for (long i = 0; i < 2000000; i++)
        state = state * 6364136223846793005 + 1442695040888963407;
    return state == 0;
}
