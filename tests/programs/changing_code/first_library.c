/* For reload_library.c. */
int first(int value) {
    return value + 1;
}
