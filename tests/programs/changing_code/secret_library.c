/* For secret_in_code.c, which replaces the constant and the second name. */
asm(".text; .globl constant; .type constant, @function;"
    "constant: movabs $0x2222222222222222, %rax; ret");

void template(void) {}
