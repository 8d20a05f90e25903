/* Runs snippets of assembly from known registers and memory, and prints all that each one changes,
   and the context of each signal that it gets. The test compares that with a native run.

   rbx points at the target, rsi and rdi at other data, and rcx is 5. The first argument,
   "forbidden" or "read-only", protects the target's page until it faults. A second one puts the
   target one byte before that page, which starts at a multiple of 4 GiB. */
#include "check.h"

#define TEXT(...) #__VA_ARGS__
#define FORM(code)                                                                                 \
    asm(".pushsection .text.forms, \"ax\"; 8: " code "; jmp leave_form; .popsection;"              \
        ".pushsection .rodata; 9: .asciz " TEXT(                                                   \
            code) "; .popsection;"                                                                 \
                  ".pushsection forms, \"a\"; .quad 8b, 9b; .popsection");

#define TARGET 0x300000000
#define ARENA ((unsigned char *)TARGET - 4 * PAGE)
#define ARENA_SIZE (8 * PAGE)
/* The status flags. No result sets them all, so it shows when a snippet has left them alone. */
#define STATUS 0x8d5
#define DIRECTION 0x400

/* In the order of a signal's context. */
#define GENERAL "r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp"
#define VECTORS "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15"

struct state {
    greg_t general[16];
    unsigned char vectors[16][32];
    greg_t flags;
} before, after;
/* For snippets to address directly. */
unsigned char data[256] __attribute__((aligned(64)));
__thread unsigned char local[64];
void *own_stack, *snippet;
extern struct {
    void *code;
    const char *text;
} __start_forms[], __stop_forms[];
void enter_form(void), leave_form(void);

asm(".text; enter_form: .irp r, rbx, rbp, r12, r13, r14, r15; push %\\r; .endr\n"
    "mov %rsp, own_stack(%rip); push before+640(%rip); popf\n"
    ".irp n, " VECTORS "; vmovdqu before+128+32*\\n(%rip), %ymm\\n; .endr\n"
    "at = 0; .irp r, " GENERAL "; mov before+at(%rip), %\\r; at = at + 8; .endr\n"
    "jmp *snippet(%rip)\n"
    "leave_form: at = 0; .irp r, " GENERAL "; mov %\\r, after+at(%rip); at = at + 8; .endr\n"
    ".irp n, " VECTORS "; vmovdqu %ymm\\n, after+128+32*\\n(%rip); .endr\n"
    "mov own_stack(%rip), %rsp; pushf; pop after+640(%rip)\n"
    "cld; vzeroupper; fninit; push $0x1f80; ldmxcsr (%rsp); pop %rax\n"
    ".irp r, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr; ret");

static void fill(void *memory, size_t size) {
    REPEAT(i, size / 8)((uint64_t *)memory)[i] = (i + size) * 0x9e3779b97f4a7c15;
}

static unsigned hash(const void *memory, size_t size) {
    uint64_t sum = 0;
    REPEAT(i, size / 8) sum = (sum ^ sum >> 29 ^ ((uint64_t *)memory)[i]) * 0x100000001b3;
    return sum ^ sum >> 32;
}

static void print_changes(const struct state *now) {
    REPEAT(i, 16)
    if (now->general[i] != before.general[i]) printf(" g%ld=%llx", i, now->general[i]);
    REPEAT(i, 16)
    if (memcmp(now->vectors[i], before.vectors[i], 32))
        printf(" v%ld=%x", i, hash(now->vectors[i], 32));
}

static greg_t flags_at_signal;
static const char *text;

/* How much of each vector is defined at a fault. A gather may have cleared what lies beyond its
   lanes by then: Intel's does, and AMD's does not. */
static size_t defined_bytes(void) {
    const char *gather = strstr(text, "gather");
    if (!gather || !strstr(gather, " %xmm")) return 32;
    int has_two_dwords = strstr(gather, "qd ") || strstr(gather, "qps ");
    return has_two_dwords && !strstr(gather, "%ymm") ? 8 : 16;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    greg_t *registers = REGISTERS(context);
    const char *saved = (char *)((ucontext_t *)context)->uc_mcontext.fpregs;
    struct state now = {};
    memcpy(now.general, registers, sizeof now.general);
    REPEAT(i, 16) {
        memcpy(now.vectors[i], saved + 160 + 16 * i, 16);
        if (saved[512] & 4) memcpy(now.vectors[i] + 16, saved + 576 + 16 * i, 16);
        size_t defined = defined_bytes();
        memcpy(now.vectors[i] + defined, before.vectors[i] + defined, 32 - defined);
    }
    int is_protection = number == SIGSEGV && info->si_code == SEGV_ACCERR;
    printf(" [signal %d code %d trap %lld at %+lld address %p write %d", number, info->si_code,
           registers[REG_TRAPNO], registers[REG_RIP] - (greg_t)snippet, info->si_addr,
           is_protection && registers[REG_ERR] & 2);
    print_changes(&now);
    printf("]");
    flags_at_signal = registers[REG_EFL];
    if (is_protection) protect((void *)TARGET, PAGE, RW);
    else registers[REG_RIP] = (greg_t)leave_form;
}

int main(int argc, char **argv) {
    static char stack[65536];
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0) == 0);
    const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    REPEAT(i, 5) handle(faults[i], on_signal, SA_ONSTACK);
    CHECK(mmap(ARENA, ARENA_SIZE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) ==
          ARENA);
    const char *mode = argc > 1 ? argv[1] : "";
    int protection = !strcmp(mode, "forbidden")   ? PROT_NONE
                     : !strcmp(mode, "read-only") ? PROT_READ
                                                  : RW;

    fill(&before, sizeof before);
    before.general[REG_RBX] = argc > 2 ? TARGET - 1 : TARGET + 1024;
    before.general[REG_RSI] = TARGET - 2 * PAGE;
    before.general[REG_RDI] = TARGET + 2 * PAGE;
    before.general[REG_RSP] = TARGET - 3 * PAGE;
    before.general[REG_RCX] = 5;
    before.flags = STATUS;
    for (typeof(&*__start_forms) form = __start_forms; form < __stop_forms; form++) {
        fill(ARENA, ARENA_SIZE), fill(data, sizeof data), fill(local, sizeof local);
        printf("%s:", form->text);
        snippet = form->code, text = form->text, flags_at_signal = STATUS;
        protect((void *)TARGET, PAGE, protection);
        enter_form();
        protect((void *)TARGET, PAGE, RW);
        print_changes(&after);
        /* Flags that a snippet overwrites need not be right in its context. */
        if ((after.flags & STATUS) == STATUS)
            printf(" flags then %llx", flags_at_signal & (STATUS | DIRECTION));
        printf(" flags %llx memory %x %x %x\n", after.flags & (STATUS | DIRECTION),
               hash(ARENA, ARENA_SIZE), hash(data, sizeof data), hash(local, sizeof local));
    }
}
