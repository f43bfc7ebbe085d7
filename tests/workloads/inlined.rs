// Spends its time in functions that are inlined into main, for argv[1] rounds.
#[inline(always)]
fn slow_fn(mut x: u64) -> u64 {
    for _ in 0..400 {
        x = (x ^ (x >> 13)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    x
}

#[inline(always)]
fn quick_fn(x: u64) -> u64 {
    (0..100).fold(x, |x, _| (x ^ (x >> 11)).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

fn main() {
    let rounds: u64 = std::env::args().nth(1).and_then(|word| word.parse().ok()).unwrap_or(1);
    println!("{}", (0..rounds).fold(1, |x, _| quick_fn(slow_fn(x))));
}
