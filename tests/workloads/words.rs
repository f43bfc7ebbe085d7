// Counts and sorts made-up words on two threads, for argv[1] rounds.
use std::collections::BTreeMap;

fn count_words(seed: u64) -> usize {
    let mut counts = BTreeMap::new();
    for number in 0..30_000u64 {
        let word = format!("{:x}", (number * number + seed) % 20_011);
        *counts.entry(word).or_insert(0u32) += 1;
    }
    let mut ranked: Vec<_> = counts.into_iter().collect();
    ranked.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| b.0.cmp(&a.0)));
    ranked.len()
}

fn main() {
    let rounds: u64 = std::env::args().nth(1).and_then(|word| word.parse().ok()).unwrap_or(1);
    let work = move || (0..rounds).map(count_words).sum::<usize>();
    let first = std::thread::spawn(work).join().unwrap();
    println!("{}", first + work());
}
