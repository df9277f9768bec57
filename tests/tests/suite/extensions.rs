//! Extensions that no driver here can show results for, on drivers that are made to have them.

use anyhow::Result;
use telecl_tests::{Farm, Server, eventually, run};

use crate::drivers::dressed_up;
use crate::merge::in_rounds;
use crate::moves::move_all;
use crate::{World, tests};

tests! {
    a_launch_gets_its_accelerator_and_arguments_wherever_it_has_moved_on_a_cpu
    each_level_of_a_mipmap_keeps_its_own_pixels_wherever_it_has_moved_on_a_cpu
    vendors_hints_reach_the_driver_on_a_cpu
    semaphores_work_where_the_driver_lists_them
    a_replay_ends_with_a_step_that_the_driver_refuses_on_a_cpu
}

/// Runs a program's rounds on two servers with this driver, and moves it there and back between them.
fn across_moves(world: &World, driver: &str, program: &str) -> Result<Farm> {
    let farm = Farm::linked_by(|config| dressed_up(world, driver, config))?;
    let moving = |round: usize| move_all(&farm.servers[round])?.success().map(drop);
    assert_eq!(in_rounds(world.remote(&farm.urls(), program), 2, moving)?, "");
    Ok(farm)
}

fn a_launch_gets_its_accelerator_and_arguments_wherever_it_has_moved_on_a_cpu(world: &World) -> Result<()> {
    let farm = across_moves(world, "estimator", "estimate_motion_in_rounds")?;
    run(&mut world.remote(&farm.urls(), "an_accelerator_describes_itself"))?.success()?;
    driver_reports(&farm.servers[0], &["an accelerator was released"])
}

fn a_replay_ends_with_a_step_that_the_driver_refuses_on_a_cpu(world: &World) -> Result<()> {
    let server = dressed_up(world, "estimator", "")?;
    run(&mut world.remote(&server.url, "replay_a_launch_that_is_refused_late"))?.success().map(drop)
}

fn each_level_of_a_mipmap_keeps_its_own_pixels_wherever_it_has_moved_on_a_cpu(world: &World) -> Result<()> {
    let farm = across_moves(world, "mipmaps", "change_mipmaps_in_rounds")?;
    run(&mut world.remote(&farm.urls(), "mipmaps_and_their_samplers_are_made_and_checked"))?.success()?;
    driver_reports(&farm.servers[0], &["1155 is 1141", "1156 is 3f800000", "1157 is 40000000"])
}

fn vendors_hints_reach_the_driver_on_a_cpu(world: &World) -> Result<()> {
    let server = dressed_up(world, "hints", "")?;
    for name in
        ["queue_families_can_be_chosen", "host_memory_can_be_forced", "buffers_can_lie_in_the_hosts_memory"]
    {
        run(&mut world.remote(&server.url, &format!("vendors_{name}")))?.success()?;
    }
    driver_reports(&server, &["418d is 1", "host memory is forced", "NVIDIA's flags are 2"])
}

fn semaphores_work_where_the_driver_lists_them(world: &World) -> Result<()> {
    let server = dressed_up(world, "hints", "")?;
    let scenarios =
        ["orders_two_queues", "passes_while_a_callback_is_blocked", "forgets_a_signal_that_has_failed"];
    scenarios.into_iter().try_for_each(|name| {
        run(&mut world.remote(&server.url, &format!("a_semaphore_{name}")))?.success().map(drop)
    })
}

fn driver_reports(server: &Server, texts: &[&str]) -> Result<()> {
    texts.iter().try_for_each(|text| eventually(text, || Ok(server.log().contains(text))))
}
