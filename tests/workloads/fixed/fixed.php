<?php
// Does $argv[1] rounds of work, 20 calls deep, and writes its seconds to the file $argv[2].
function descend(int $depth): int
{
    if ($depth) {
        return descend($depth - 1) + 1;
    }
    $total = 0;
    for ($number = 0; $number < 10000; $number++) {
        $total = ($total + $number * $number) % 1009;
    }
    return $total;
}

$start = hrtime(true);
for ($round = 0; $round < $argv[1]; $round++) {
    descend(20);
}
file_put_contents($argv[2], (hrtime(true) - $start) / 1e9);
