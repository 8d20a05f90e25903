// Each function wastes its own number of stores.
static volatile long cell;

#define WASTE(times) \
    for (long i = 0; i <= times; i++) cell = i; \
    return cell;

namespace physics {
template <class A, class B> struct Pair {};
struct a_type_with_a_rather_long_name {};
using Long = Pair<Pair<a_type_with_a_rather_long_name, unsigned long>, Pair<char, double>>;

template <class T> struct Model {
    __attribute__((noinline)) long step(T, int) { WASTE(1000) }
    __attribute__((noinline)) long operator()(const char *) const { WASTE(1100) }
};
}

namespace {
struct Left {
    __attribute__((noinline)) static long go() { WASTE(1200) }
};
struct Right {
    __attribute__((noinline)) static long go() { WASTE(1300) }
};
template <class T, unsigned long N> __attribute__((noinline)) long fixed() { WASTE(N) }
}

int main(int count, char **words) {
    physics::Model<physics::Long> model;
    long sum = model.step({}, count) + model(words[0]) + Left::go() + Right::go();
    return !(sum + fixed<unsigned long, 1400>() + fixed<char, 1500>());
}
