// Makes the compiler write the more unusual kinds of C++17 and C++20 symbols.
#include <algorithm>
#include <compare>
#include <functional>
#include <tuple>
#include <variant>

struct Point {
    int x;
    auto operator<=>(const Point &) const = default;
    template <class T> operator T *() { return nullptr; }
};
template <class... T> auto sum(T... terms) -> decltype((terms + ...)) { return (terms + ...); }
template <auto Value> int constant() { return 1; }
template <class T> auto make(T t) -> decltype(new T(t), T{t}, sizeof(T) ? t : -t) { return t; }
template <class T, int N> void fill(T (&all)[N]) requires(N > 1) { std::fill(all, all + N, 1); }
auto [left, right] = std::pair{1, 2};

int main() {
    Point point{};
    double all[2], *converted = point;
    fill(all);
    std::variant<int, char> either;
    std::function<int(int)> twice = [](auto x) { return 2 * x; };
    return std::visit([]<class T>(T x) { return int(x); }, either) + sum(1, 2L) + make(1) +
           std::apply(twice, std::tuple{1}) + constant<&Point::x>() + constant<nullptr>() +
           constant<'a'>() + (point <=> point < 0) + !converted;
}
