<?php
// PHP programs whose profiles are known. Usage: known.php MODE,... SECONDS

function spin(int $count): int
{
    $total = 0;
    for ($number = 0; $number < $count; $number++) { // loop
        $total = ($total + $number * $number) % 65521; // body
    }
    return $total;
}

function cpu_time(): float
{
    $usage = getrusage();
    return $usage["ru_utime.tv_sec"] + $usage["ru_stime.tv_sec"]
        + ($usage["ru_utime.tv_usec"] + $usage["ru_stime.tv_usec"]) / 1e6;
}

function repeat(float $seconds): Generator
{
    for ($end = cpu_time() + $seconds; cpu_time() < $end;) {
        yield from range(1, 20);
    }
}

class Work
{
    public function heavy(int $count): int
    {
        return spin(3 * $count); // heavy's call
    }

    public function __call(string $name, array $arguments): int
    {
        return spin(...$arguments);
    }
}

function light(int $count): int
{
    return spin($count);
}

function compress(string $data): string
{
    return function_exists("gzcompress") ? gzcompress($data) : $data;
}

// Each function runs for about 50 µs at a time.
function alternate(float $seconds): void
{
    $work = new Work();
    $data = random_bytes(1000);
    foreach (repeat($seconds) as $_) {
        $count = mt_rand(2000, 3000);
        $work->heavy($count);
        light($count);
        compress($data);
    }
}

function halves(int $count): float
{
    $first = $other = 1.5;
    while ($count--) {
        $first = ($first * $first + $first) * $first / 5 * 0 + 1.5; // first half
        $other = ($other * $other + $other) * $other / 5 * 0 + 1.5; // second half
    }
    return $first + $other;
}

function lines(float $seconds): void
{
    foreach (repeat($seconds) as $_) {
        halves(1000);
    }
}

function compare(int $first, int $second): int
{
    spin(1000);
    return $first - $second;
}

function replace(array $match): string
{
    return (string) spin(5000);
}

function search(string $text): int
{
    return preg_match('/(\w+) (\w+)\d/', $text);
}

function matching(float $seconds): void
{
    $text = str_repeat("some words ", 800) . ".1";
    foreach (repeat($seconds) as $_) {
        search($text);
    }
}

function call_back(float $seconds): void
{
    foreach (repeat($seconds) as $_) {
        $numbers = [5, 1, 7, 3, 8];
        usort($numbers, "compare");
        array_map(fn ($count) => spin($count), [5000]); // closure
        preg_replace_callback('/a/', "replace", "a");
        (new Work())->missing(5000);
        (new class {
            public function nameless(): void { spin(5000); }
        })->nameless();
    }
}

// The extension, libffi and libc lie between the functions.
function foreign(float $seconds): void
{
    $libc = FFI::cdef("void qsort(int *, size_t, size_t, int (*)(int *, int *));");
    $numbers = $libc->new("int[200]");
    $end = cpu_time() + $seconds;
    while (cpu_time() < $end) {
        $libc->qsort($numbers, 200, 4, "order");
    }
}

function order(object $first, object $second): int
{
    return spin(3000) * 0;
}

function produce(): Generator
{
    while (true) {
        yield spin(4000);
    }
}

function relay(): Generator
{
    yield from produce();
}

function delegate(): Generator
{
    yield from relay(); // delegation
}

function consume(Generator $values): void
{
    $values->next();
}

function task(): void
{
    while (true) {
        spin(4000);
        Fiber::suspend();
    }
}

function schedule(Fiber $fiber): void
{
    $fiber->isStarted() ? $fiber->resume() : $fiber->start();
}

function switching(float $seconds): void
{
    $values = delegate();
    $fiber = new Fiber("task");
    foreach (repeat($seconds) as $_) {
        consume($values);
        schedule($fiber);
    }
}

function descend(int $depth, float $seconds): void
{
    if ($depth > 1) {
        descend($depth - 1, $seconds);
        return;
    }
    foreach (repeat($seconds) as $_) {
        spin(5000);
    }
}

function deep(float $seconds): void
{
    descend(1000, $seconds);
}

function including(float $seconds): void
{
    $file = tempnam(".", "included");
    file_put_contents($file, "<?php\n" . str_repeat('$a = [1, $_];', 100) . "\nspin(5000);\n");
    foreach (repeat($seconds) as $_) {
        include $file;
        eval("spin(5000);");
    }
}

function collect(float $seconds): void
{
    for ($kept = []; count($kept) < 20000;) {
        $kept[] = new stdClass();
    }
    foreach (repeat($seconds) as $_) {
        $copy = $kept;
        unset($copy);
        gc_collect_cycles();
    }
}

function größe_名前(float $seconds): void
{
    foreach (repeat($seconds) as $_) {
        spin(5000);
    }
}

function rest(float $seconds): void
{
    usleep((int) ($seconds * 1e6));
}

if (isset($argv[2])) {
    foreach (explode(",", $argv[1]) as $mode) {
        $mode((float) $argv[2]);
    }
}
