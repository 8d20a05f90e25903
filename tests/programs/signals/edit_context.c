/* A handler ends an endless loop by changing its address, a register, a flag, a vector and the
 * mask. */
#include "check.h"

extern char looping[], freed[];

static void on_tick(int number, siginfo_t *info, void *context) {
    greg_t *registers = REGISTERS(context);
    if (registers[REG_RIP] != (greg_t)looping) return;
    registers[REG_RIP] = (greg_t)freed;
    registers[REG_RBX] += 1;
    registers[REG_EFL] |= 1;
    ((ucontext_t *)context)->uc_mcontext.fpregs->_xmm[5].element[0] += 2;
    sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGALRM);
}

int main(void) {
    handle(SIGALRM, on_tick, 0);
    tick_every(1000);
    int general = 10, vector, carry;
    asm volatile("movd %0, %%xmm5; clc; looping: jmp looping; freed: movd %%xmm5, %1"
                 : "+b"(general), "=r"(vector), "=@ccc"(carry)
                 :
                 : "xmm5");
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, 0, &blocked);
    CHECK(general == 11 && vector == 12 && carry && sigismember(&blocked, SIGALRM));
}
