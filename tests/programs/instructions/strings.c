/* Every string instruction, at every width, in both directions. */
#include "forms.h"

#define DIRECTIONS(setup, code) FORM(setup code) FORM(setup "std; " code)
#define WIDTHS(setup, name)                                                                        \
    DIRECTIONS(setup, name "b") DIRECTIONS(setup, name "w")                                        \
    DIRECTIONS(setup, name "l") DIRECTIONS(setup, name "q")
#define FROM "mov %rbx, %rsi; "
#define TO "mov %rbx, %rdi; "

WIDTHS(FROM, "movs") WIDTHS(TO, "rep movs")
WIDTHS(TO, "stos") WIDTHS(TO, "rep stos")
WIDTHS(FROM, "lods") WIDTHS(FROM, "rep lods")
WIDTHS(TO, "scas") WIDTHS(TO, "repe scas") WIDTHS(TO, "repne scas")
WIDTHS(FROM, "cmps") WIDTHS(FROM TO, "repe cmps") WIDTHS(TO, "repne cmps")
/* Overlapping, empty, long, and ended by a match. */
WIDTHS("lea 1(%rsi), %rdi; mov $100, %ecx; ", "rep movs")
WIDTHS(FROM TO "mov $0, %ecx; ", "repe cmps")
DIRECTIONS(TO "mov $0, %ecx; ", "rep stosb")
DIRECTIONS("mov $4000, %ecx; ", "rep movsb")
DIRECTIONS("mov (%rdi), %al; mov $-1, %rcx; ", "repne scasb")
/* With prefixes that few compilers use. */
FORM("repne movsb")
FORM("mov $local@tpoff, %rsi; rep movsq %fs:(%rsi), (%rdi)")
FORM("mov $data, %esi; mov $data+128, %edi; bts $40, %rsi; bts $40, %rcx; addr32 rep movsw")
FORM("mov $data, %edi; bts $40, %rdi; addr32 stosq")
