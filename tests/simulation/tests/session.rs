//! Thousands of random programs, each over a link that fails in its own way. `SEED=N` runs one of them alone.

use std::ops::Range;

use telecl_proto::limits::{CHUNK_BYTES, INLINE_BYTES};
use telecl_simulation::program::Shape;
use telecl_simulation::simulation::{Summary, run, run_with_moves};

const MIXED: Shape = Shape {
    commands: 24,
    most_queues: 3,
    memory_bytes: INLINE_BYTES + 4096,
    large_percent: 40,
    runs_ahead: false,
};

fn run_all(seeds: Range<u64>, shape: Shape) {
    run_all_with_moves(seeds, shape, 0);
}

fn run_all_with_moves(seeds: Range<u64>, shape: Shape, moves: usize) {
    let chosen = std::env::var("SEED").ok().map(|seed| seed.parse().expect("SEED is a number"));
    let seeds = chosen.map_or(seeds, |seed| seed..seed + 1);
    let runs: Vec<_> = seeds
        .map(|seed| run_with_moves(seed, shape, moves).unwrap_or_else(|error| panic!("{error:?}")))
        .collect();
    let counts: [fn(&Summary) -> usize; 4] = [
        |it| it.lost_batches,
        |it| it.lost_lane_messages,
        |it| it.stalls_noticed,
        |it| it.deferred_transfers,
    ];
    let totals = counts.map(|count| runs.iter().map(count).sum::<usize>());
    assert!(chosen.is_some() || !totals.contains(&0), "a kind of fault never happened: {totals:?}");
    let given_up = |stage| runs.iter().map(|it| it.moves_given_up[stage]).sum::<usize>();
    let mut outcomes: Vec<_> = (0..runs[0].moves_given_up.len()).map(given_up).collect();
    outcomes.push(runs.iter().map(|it| it.moves).sum());
    assert!(
        chosen.is_some() || moves == 0 || !outcomes.contains(&0),
        "no move ended in some way: {outcomes:?}"
    );
}

#[test]
fn each_command_runs_once_in_an_allowed_order_and_nothing_hangs() {
    run_all(0..4000, MIXED);
}

#[test]
fn transfers_of_several_chunks_arrive_whole() {
    run_all(0..300, Shape { commands: 16, memory_bytes: 4 * CHUNK_BYTES + 1000, large_percent: 80, ..MIXED });
}

#[test]
fn long_programs_end_too() {
    run_all(0..30, Shape { commands: 700, ..MIXED });
}

/// Nothing else defers a write of these programs, so the count of deferred ones shows that slots did run short.
#[test]
fn writes_go_on_when_slots_run_short() {
    run_all(0..60, Shape { commands: 400, most_queues: 10, large_percent: 95, runs_ahead: true, ..MIXED });
}

#[test]
fn a_move_changes_nothing_wherever_it_is_given_up() {
    run_all_with_moves(0..2000, MIXED, 8);
}

#[test]
fn long_programs_and_large_transfers_move_too() {
    run_all_with_moves(0..300, Shape { commands: 80, memory_bytes: 2 * CHUNK_BYTES + 1000, ..MIXED }, 30);
}

#[test]
fn a_seed_decides_every_step() {
    assert_eq!(run(7, MIXED).unwrap(), run(7, MIXED).unwrap());
    assert_ne!(run(7, MIXED).unwrap().digest, run(8, MIXED).unwrap().digest);
}
