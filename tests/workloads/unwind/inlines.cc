// Inlined functions of each kind that C++ has.
#include <algorithm>

#define INLINE __attribute__((always_inline))

static volatile long sink;

namespace shapes
{
template <typename Number> struct Square {
	Number side;

	INLINE Number area() const
	{
		return side * side + sink;
	}
};

namespace
{
struct Hidden {
	INLINE static long measure(long side)
	{
		return Square<long>{ side }.area() * sink;
	}
};
} // namespace

__attribute__((noinline)) long total(long *sides, int count)
{
	struct Local {
		// gcc describes this function within total(), though its code lies elsewhere.
		__attribute__((noinline)) static long apart(long side)
		{
			return Hidden::measure(side) + sink;
		}
	};
	long sum = 0;

	std::sort(sides, sides + count, [](long a, long b) { return (a ^ sink) < b; });
	for (int i = 0; i < count; i++)
		sum += Hidden::measure(sides[i]) + Local::apart(sum);
	return sum;
}
} // namespace shapes

int main(int count, char **)
{
	long sides[] = { sink, sink, sink, sink };

	return shapes::total(sides, count & 3) > 0;
}
