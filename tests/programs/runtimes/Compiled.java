/** Runs long enough to be compiled, with threads, garbage, and null checks that trap. */
public class Compiled {
    static int length(int[] array) {
        try {
            return array.length;
        } catch (NullPointerException e) {
            return -1;
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        long[] sums = new long[2];
        Thread[] threads = new Thread[sums.length];
        for (int number = 0; number < sums.length; number++) {
            int own = number;
            threads[own] = new Thread() {
                public void run() {
                    for (int i = 1; i < 1_000_000; i++) {
                        sums[own] += length(i % 300_000 == 0 ? null : new int[i % 40]);
                    }
                }
            };
            threads[own].start();
        }
        for (Thread thread : threads) {
            thread.join();
        }
        System.gc();
        System.out.println(sums[0] + sums[1]);
    }
}
