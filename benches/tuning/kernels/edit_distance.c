/* Levenshtein's table, row by row. */
#include "../kernel.h"

enum { N = 300 };
static char first[N], second[N];
static int table[N + 1][N + 1];

static int least(int a, int b) { return a < b ? a : b; }

void prepare(void) {
    FILL(char, first, 4, 1);
    FILL(char, second, 4, 1);
    for (int i = 0; i <= N; i++) table[i][0] = table[0][i] = i;
}

void kernel(void) {
    for (int i = 1; i <= N; i++)
        for (int j = 1; j <= N; j++) {
            int replace = table[i - 1][j - 1] + (first[i - 1] != second[j - 1]);
            table[i][j] = least(replace, least(table[i - 1][j], table[i][j - 1]) + 1);
        }
}

RESULT(table)
