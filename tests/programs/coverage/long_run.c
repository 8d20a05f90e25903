/* Half a billion instructions, of which many are accesses. */
static volatile long counter;

int main(void) {
    for (long i = 0; i < 100000000; i++) counter += i;
}
