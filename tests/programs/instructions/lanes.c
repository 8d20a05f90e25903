/* Gathers and masked moves of every shape. */
#include "forms.h"

/* Small indices in ymm1, of both signs; ymm2 has all lanes on. Other registers have some on. */
#define DWORDS "vpsrad $28, %ymm1, %ymm1; vpcmpeqd %ymm2, %ymm2, %ymm2; "
#define QWORDS "vpsrad $28, %ymm1, %ymm1; vpmovsxdq %xmm1, %ymm1; vpcmpeqd %ymm2, %ymm2, %ymm2; "
#define GATHER(indices, name, index, width)                                                        \
    FORM(indices name " %" width "2, (%rbx,%" index "1,4), %" width "0")                           \
    FORM(indices "vpsrad $31, %ymm13, %ymm13; vpshufd $0xf5, %ymm13, %ymm13; "                     \
         name " %" width "13, 8(%rbx,%" index "1,8), %" width "15")
#define GATHERS(dd, dq, qd, qq)                                                                    \
    GATHER(DWORDS, dd, "xmm", "xmm") GATHER(DWORDS, dd, "ymm", "ymm")                              \
    GATHER(DWORDS, dq, "xmm", "xmm") GATHER(DWORDS, dq, "xmm", "ymm")                              \
    GATHER(QWORDS, qd, "xmm", "xmm") GATHER(QWORDS, qd, "ymm", "xmm")                              \
    GATHER(QWORDS, qq, "xmm", "xmm") GATHER(QWORDS, qq, "ymm", "ymm")
#define MASKED(name, width)                                                                        \
    FORM(name " (%rbx), %" width "3, %" width "4")                                                 \
    FORM(name " (%rbx), %" width "5, %" width "5")                                                 \
    FORM(name " %" width "14, %" width "6, (%rbx)")                                                \
    FORM(name " %" width "7, %" width "7, data(%rip)")

GATHERS("vpgatherdd", "vpgatherdq", "vpgatherqd", "vpgatherqq")
GATHERS("vgatherdps", "vgatherdpd", "vgatherqps", "vgatherqpd")
FORM(DWORDS "vpgatherdd %ymm9, (%rsi,%ymm1,1), %ymm0")
FORM(DWORDS "vpgatherdd %ymm2, data+128(,%ymm1,4), %ymm0")
FORM(DWORDS "vpgatherdd %ymm2, (%rsp,%ymm1,2), %ymm0")
FORM(DWORDS "mov $data+128, %eax; bts $40, %rax; vpgatherdd %ymm2, (%eax,%ymm1,4), %ymm0")
FORM(DWORDS "vpgatherdd %ymm2, %fs:local@tpoff+32(,%ymm1,4), %ymm0")
FORM("vpxor %ymm2, %ymm2, %ymm2; vpgatherqq %ymm2, (%rax,%ymm1,8), %ymm0")
MASKED("vmaskmovps", "xmm") MASKED("vmaskmovps", "ymm")
MASKED("vmaskmovpd", "xmm") MASKED("vmaskmovpd", "ymm")
MASKED("vpmaskmovd", "xmm") MASKED("vpmaskmovd", "ymm")
MASKED("vpmaskmovq", "xmm") MASKED("vpmaskmovq", "ymm")
FORM("mov %rbx, %rdi; vpcmpeqd %xmm2, %xmm2, %xmm2; maskmovdqu %xmm2, %xmm1")
FORM("vmaskmovdqu %xmm2, %xmm1")
FORM("movq %rax, %mm0; movq %rdx, %mm1; maskmovq %mm0, %mm1")
