/* The butterflies of a fast Fourier transform. */
#include "../kernel.h"

enum { N = 8192 };
static double signal[N], cosines[N], sines[N], re[N], im[N];

void prepare(void) {
    FILL(double, signal, 100, 0.01);
    for (int i = 0; i < N; i++) cosines[i] = cos(2 * M_PI * i / N), sines[i] = -sin(2 * M_PI * i / N);
}

void kernel(void) {
    for (int i = 0; i < N; i++) re[i] = signal[i], im[i] = 0;
    for (int half = N / 2, step = 1; half > 0; half /= 2, step *= 2)
        for (int start = 0; start < N; start += 2 * half)
            for (int k = 0; k < half; k++) {
                int a = start + k, b = a + half;
                double dr = re[a] - re[b], di = im[a] - im[b];
                re[a] += re[b], im[a] += im[b];
                re[b] = dr * cosines[k * step] - di * sines[k * step];
                im[b] = dr * sines[k * step] + di * cosines[k * step];
            }
}

RESULT(re)
