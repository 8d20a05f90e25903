// Sums the exam marks of students who are drawn at random. Build with -DFIXED for the fix.
#include <stdio.h>
#include <stdlib.h>

#ifdef FIXED
typedef unsigned char mark;
#else
typedef long mark;
#endif

int main(int count, char **arguments) {
    // More rounds also take more students, so that the marks outgrow the caches.
    long rounds = count > 1 ? atoi(arguments[1]) : 4, students = 4096 * rounds, sum = 0;
    mark *marks = malloc(students * sizeof *marks);
    for (long i = 0; i < students; i++)
        marks[i] = 1 + i * 37 % 100;
    unsigned state = 1;
    for (long i = 0; i < 8 * students; i++) {
        state = state * 1664525 + 1013904223;
        sum += marks[state * students >> 32]; // the finding
    }
    printf("%ld\n", sum);
    free(marks);
}
