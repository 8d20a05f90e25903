/* With -DLIBRARY, a library whose exported function is followed by a private one. The exported one
   stores 3000 times and the private one 5000 times. Without it, the program that calls it. */
void exported(void);

#ifdef LIBRARY
static volatile int cell;
static void private(void);

void exported(void) {
    for (int i = 0; i < 3000; i++)
        cell = i;
    private();
}

__attribute__((noinline)) static void private(void) {
    for (int i = 0; i < 5000; i++)
        cell = i;
}
#else
int main(void) {
    exported();
}
#endif
