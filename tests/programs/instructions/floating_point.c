/* Rounding modes, flushing to zero, estimates, and x87. */
#include "forms.h"

/* Inexact results in ymm0 to ymm6, and tiny operands and results in ymm7 to ymm9. */
#define UNDER(mxcsr)                                                                               \
    FORM("movl $" #mxcsr ", (%rbx); ldmxcsr (%rbx);"                                               \
         "vcvtdq2ps %ymm0, %ymm0; vcvtdq2ps %ymm1, %ymm1;"                                         \
         "vdivps %ymm0, %ymm1, %ymm2; vsqrtps %ymm0, %ymm3; vfmadd231ps %ymm0, %ymm2, %ymm1;"      \
         "vcvtps2dq %ymm2, %ymm4; vroundps $4, %ymm2, %ymm5; vcvtpd2ps %ymm15, %xmm6;"             \
         "vpsrld $9, %ymm7, %ymm7; vaddps %ymm7, %ymm7, %ymm8; vmulps %ymm7, %ymm2, %ymm9;"        \
         "cvtsi2sd %rax, %xmm10; cvtss2si %xmm2, %r8; ucomiss %xmm7, %xmm8; stmxcsr (%rdi)")
#define X87_UNDER(control)                                                                         \
    FORM("movw $" #control ", (%rbx); fldcw (%rbx); fildq (%rsi); fldpi; fdivrp; fld %st; fsqrt;"  \
         "fstpt (%rdi); fsts 16(%rdi); fistpq 24(%rdi); fnstsw %ax")

UNDER(0x1f80) UNDER(0x3f80) UNDER(0x5f80) UNDER(0x7f80)
UNDER(0x9f80) UNDER(0x1fc0) UNDER(0xdfc0)
FORM("rsqrtps %xmm0, %xmm1; rcpss (%rbx), %xmm2; vrcpps %ymm3, %ymm4; vrsqrtss %xmm5, %xmm6, %xmm7")
FORM("dpps $0xff, %xmm0, %xmm1; aesenc (%rbx), %xmm2; pclmulqdq $1, %xmm3, %xmm4")
X87_UNDER(0x37f) X87_UNDER(0x77f) X87_UNDER(0xa7f) X87_UNDER(0xc7f)
FORM("fld1; fsincos; fpatan; fldl2e; fyl2x; fstpl (%rbx)")
FORM("fld1; fldpi; fcomi %st(1); seta %al; fcmovnbe %st(1), %st; fbstp (%rbx)")
FORM("fldpi; fnsave (%rbx); frstor (%rbx); fstpl (%rdi); movq $0, 12(%rbx); movq $0, 20(%rbx)")
