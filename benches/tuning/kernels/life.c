/* A generation of Conway's game on a board with a dead rim. */
#include "../kernel.h"

enum { N = 250 };
static uint8_t board[N][N], next[N][N];

void prepare(void) {
    FILL(uint8_t, board, 2, 1);
}

void kernel(void) {
    for (int y = 1; y < N - 1; y++)
        for (int x = 1; x < N - 1; x++) {
            int around = -board[y][x];
            for (int dy = -1; dy <= 1; dy++) around += board[y + dy][x - 1] + board[y + dy][x] + board[y + dy][x + 1];
            next[y][x] = (around | board[y][x]) == 3;
        }
}

RESULT(next)
