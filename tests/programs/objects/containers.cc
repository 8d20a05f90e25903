// Blocks from `new`, directly and deep inside the standard library.
#include <memory>
#include <vector>

__attribute__((noipa)) static void keep(void *) {}

int main() {
    std::vector<int> numbers(250); // vector
    keep(numbers.data());
    auto *array = new double[250]; // array
    keep(array);
    delete[] array;
    keep(std::make_unique<long[]>(375).get()); // unique
}
