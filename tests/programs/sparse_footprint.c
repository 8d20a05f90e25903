// Touches one byte in each 64 KiB of 256 MiB.

static volatile char buffer[256 << 20];

int main(void) {
    for (unsigned long at = 0; at < sizeof buffer; at += 64 << 10) buffer[at] = 1;
    return 0;
}
