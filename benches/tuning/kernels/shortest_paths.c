/* Floyd and Warshall's algorithm. */
#include "../kernel.h"

enum { N = 62 };
static int edges[N][N], way[N][N];

void prepare(void) {
    FILL(int, edges, 1000, 1);
}

void kernel(void) {
    memcpy(way, edges, sizeof way);
    for (int via = 0; via < N; via++)
        for (int from = 0; from < N; from++)
            for (int to = 0; to < N; to++) {
                int detour = way[from][via] + way[via][to];
                way[from][to] = detour < way[from][to] ? detour : way[from][to];
            }
}

RESULT(way)
