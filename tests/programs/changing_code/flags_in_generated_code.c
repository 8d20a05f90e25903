/* Code that overwrote the flags is replaced by code that reads them, undefined ones included. */
#include "generate.h"

extern char producer[], consumer[], reader[], end[];
asm(".text; producer: mov $-77, %eax; cmp $4, %eax; imul %eax, %eax; bsf %eax, %ecx; jmp consumer;"
    "consumer: xor %eax, %eax; ret; reader: lahf; seto %al; ret; end:");

int main(void) {
    REPEAT(stays_writable, 2) {
        char *code = memcpy(map(PAGE, RWX, MAP_PRIVATE), producer, end - producer);
        protect(code, PAGE, stays_writable ? RWX : RX);
        CHECK(call(code) == 0);
        if (!stays_writable) protect(code, PAGE, RW);
        memcpy(code + (consumer - producer), reader, end - reader);
        if (!stays_writable) protect(code, PAGE, RX);
        printf("%x\n", call(code));
    }
}
