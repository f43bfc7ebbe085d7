// Does argv[2] rounds of work, 20 calls deep, and writes its seconds to the file argv[3].

/** @type {(depth: number) => number} */
function descend(depth) {
  if (depth) return descend(depth - 1) + 1;
  let total = 0;
  for (let number = 0; number < 10000; number++) total = (total + number * number) % 1009;
  return total;
}

const start = performance.now();
for (let round = 0; round < Number(process.argv[2]); round++) process.exitCode = descend(20) >> 16;
require("fs").writeFileSync(process.argv[3], String((performance.now() - start) / 1000));
