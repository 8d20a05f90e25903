/* Wastes stores in code whose function and file have names that other programs might obey. */
static volatile long cell;

#line 1 "=cmd()|\033[2J\n</script>,\"x\".c"
__attribute__((noinline)) void waste(void) {
    for (long i = 0; i < 5000; i++)
        cell = i;
}

int main(void) {
    waste();
}
