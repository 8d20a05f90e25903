// Three rounds of k-means on n points of 16 dimensions.
#include "kernel.h"

enum { D = 16, K = 8 };

struct Sums {
    float coordinates[K][D];
    int members[2 * K];
};

static double kernel(int n) {
    float (*points)[D] = allocate(sizeof(float[n][D])), (*centres)[D] = allocate(sizeof(float[K][D]));
    struct Sums *sums = allocate(sizeof(struct Sums[omp_get_max_threads()]));
    for (int i = 0; i < K * D; i++) centres[i / D][i % D] = fraction(i);
#pragma omp parallel
    {
        int threads = omp_get_num_threads();
        struct Sums *own = &sums[omp_get_thread_num()];
#pragma omp for
        for (int i = 0; i < n; i++)
            for (int d = 0; d < D; d++) points[i][d] = fraction(i * D + d);
        for (int round = 0; round < 3; round++) {
            *own = (struct Sums){0};
#pragma omp for
            for (int i = 0; i < n; i++) {
                int best = 0;
                float least = 1e30f;
                for (int k = 0; k < K; k++) {
                    float distance = 0;
#pragma omp simd reduction(+ : distance)
                    for (int d = 0; d < D; d++)
                        distance += (points[i][d] - centres[k][d]) * (points[i][d] - centres[k][d]);
                    if (distance < least) least = distance, best = k;
                }
                own->members[best]++;
#pragma omp simd
                for (int d = 0; d < D; d++) own->coordinates[best][d] += points[i][d];
            }
#pragma omp for
            for (int k = 0; k < K; k++) {
                float total[D] = {0}, members = 0;
                for (int thread = 0; thread < threads; thread++) {
                    members += sums[thread].members[k];
                    for (int d = 0; d < D; d++) total[d] += sums[thread].coordinates[k][d];
                }
                for (int d = 0; d < D; d++) centres[k][d] = total[d] / members;
            }
        }
    }
    return centres[0][0];
}
