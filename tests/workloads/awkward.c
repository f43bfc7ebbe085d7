/* What is hard for a probe to fetch or to count. */
extern int elsewhere;
volatile long total;
struct sheet {
	int sign : 5;
	short grid[3][2][2];
} sheet = { -3, { [2][1] = { 11, 12 } } };

__attribute__((noinline)) void count_down(volatile int *turns)
{
	do
		total++;
	while (--*turns > 0);
}

__attribute__((noinline)) void crowded(int a, int b, double x, int c, int d, int e, int f,
				       int seventh, short eighth, struct sheet *ninth)
{
	total = a + b + (int)x + c + d + e + f + seventh + eighth + ninth->sign + elsewhere;
}

int main(void)
{
	crowded(1, 2, 0.5, 3, 4, 5, 6, 7, -8, &sheet);
	return 0;
}
