/* The loader writes an address into the program's text. It prints that address. */
#include <stdio.h>

long relocated(void);
asm(".text; relocated: movabs $relocated, %rax; ret");

int main(void) {
    printf("%ld", relocated());
}
