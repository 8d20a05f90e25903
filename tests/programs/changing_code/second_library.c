/* For reload_library.c. */
int second(int value) {
    return value - 2;
}
