//! Sharing a device's time. How near the shares are to their due is for the benchmark and the policy's simulation.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_tests::Transport::Tls;
use telecl_tests::{Dialogue, Server, eventually};

use crate::{World, signal, tests};

tests! {
    weights_and_priorities_outweigh_more_sessions
    a_stopped_or_killed_session_keeps_no_turn
    an_endless_kernel_does_not_keep_others_out_on_a_cpu
    time_in_which_a_session_is_held_is_not_over_its_time_limit
    errors_come_from_their_own_calls_on_a_contended_device
    device_time_counts_a_launch_without_an_event_and_not_the_rest_after_it_on_a_cpu
}

/// A program that keeps the device busy.
pub struct Heavy(Dialogue);

impl Heavy {
    pub fn start(world: &World, url: &str) -> Result<Self> {
        Self::of(world.remote(url, "count_launches"))
    }

    fn of(mut command: Command) -> Result<Self> {
        let mut heavy = Self(Dialogue::start(&mut command)?);
        heavy.launches().map(|_| heavy)
    }

    fn launches(&mut self) -> Result<u32> {
        Ok(self.0.ask("")?.parse()?)
    }

    fn await_launches(&mut self, more: u32) -> Result<()> {
        let wanted = self.launches()? + more;
        eventually("it had made its launches", || Ok(self.launches()? >= wanted))
    }

    pub fn stop(mut self) -> Result<()> {
        self.0.tell("stop")?;
        self.0.finish()?.success().map(drop)
    }
}

/// The sum of a figure of an identity's sessions.
fn total(server: &Server, identity: &str, figure: &str) -> Result<f64> {
    let own = server.sessions()?.into_iter().filter(|session| session["identity"] == identity);
    own.map(|session| session[figure].as_f64().context("the figure is missing")).sum()
}

fn weights_and_priorities_outweigh_more_sessions(world: &World) -> Result<()> {
    weigh_one_session_against_three(|url| world.remote(url, "count_launches"))
}

/// `heavy` makes the command that runs `count_launches` as a client of a URL.
pub fn weigh_one_session_against_three(heavy: impl Fn(&str) -> Command) -> Result<()> {
    let server = Server::configured(Tls, "identities.alice.weight = 6")?;
    let mut alice = Heavy::of(heavy(&server.invite("alice", &[])?))?;
    let bob = server.invite("bob", &[])?;
    let mut bobs = (0..3).map(|_| Heavy::of(heavy(&bob))).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    let used =
        || anyhow::Ok(total(&server, "alice", "device_seconds")? + total(&server, "bob", "device_seconds")?);
    let used_before = used()?;
    // Without shares, the three sessions would make three times as many launches as the one.
    for config in ["identities.alice.weight = 6", "[identities]\nalice.priority = 'high'\nbob.weight = 6"] {
        server.reload(config)?.success()?;
        let mut of_bob = || bobs.iter_mut().map(Heavy::launches).sum::<Result<u32>>();
        let before = (of_bob()?, alice.launches()?);
        alice.await_launches(1500)?;
        let (others, own) = (of_bob()? - before.0, alice.launches()? - before.1);
        ensure!(others > 0 && others < own, "with {config}, alice has made {own} launches and bob {others}");
    }
    let (used, passed) = (used()? - used_before, started.elapsed().as_secs_f64());
    ensure!(used > passed / 2.0 && used < passed * 1.2 + 2.0, "{used} s of device time in {passed} s");
    bobs.into_iter().chain([alice]).try_for_each(Heavy::stop)
}

fn a_stopped_or_killed_session_keeps_no_turn(world: &World) -> Result<()> {
    let server = Server::configured(Tls, "identities.alice = { priority = 'high', weight = 1000 }")?;
    let mut bob = Heavy::start(world, &server.invite("bob", &[])?)?;
    for (stops_worker, kind) in
        [(false, Signal::STOP), (true, Signal::STOP), (false, Signal::KILL), (true, Signal::KILL)]
    {
        let mut alice = Heavy::start(world, &server.invite("alice", &[])?)?;
        alice.await_launches(50)?;
        let worker = *server.workers().last().context("no worker")?;
        signal(if stops_worker { worker } else { alice.0.pid() }, kind)?;
        bob.await_launches(200)?;
        // From now on he is alone, and so is not held at all.
        eventually("bob was no longer held", || {
            let before = total(&server, "bob", "held_seconds")?;
            bob.await_launches(200)?;
            Ok(total(&server, "bob", "held_seconds")? == before)
        })?;
        // A stopped worker may have been ended for its silence.
        let _ = signal(worker, Signal::KILL);
    }
    bob.stop()
}

fn an_endless_kernel_does_not_keep_others_out_on_a_cpu(world: &World) -> Result<()> {
    let server = Server::start(Tls)?;
    let mut endless = Dialogue::start(&mut world.remote(&server.invite("alice", &[])?, "spin_for_ever"))?;
    endless.expect("spinning")?;
    let mut bob = Heavy::start(world, &server.url)?;
    bob.await_launches(200)?;
    bob.stop()
}

fn time_in_which_a_session_is_held_is_not_over_its_time_limit(world: &World) -> Result<()> {
    let server = Server::start(Tls)?;
    let bob = server.invite("bob", &[])?;
    // This fills his compiler's cache, since the limit is for builds too.
    Heavy::start(world, &bob)?.stop()?;
    server.reload("identities.bob = { weight = 0.001, time_limit = '3s' }")?.success()?;
    let (mut bob, alice) = (Heavy::start(world, &bob)?, Heavy::start(world, &server.url)?);
    eventually("bob had been held for longer than his limit", || {
        Ok(total(&server, "bob", "held_seconds")? > 5.0)
    })?;
    alice.stop()?;
    bob.await_launches(50)?;
    bob.stop()
}

fn errors_come_from_their_own_calls_on_a_contended_device(world: &World) -> Result<()> {
    let server = Server::configured(Tls, "identities.alice.weight = 3")?;
    let alice = Heavy::start(world, &server.invite("alice", &[])?)?;
    world.compare(&[&server], "a_bad_launch_fails_its_own_call_and_the_queue_goes_on")?;
    alice.stop()
}

fn device_time_counts_a_launch_without_an_event_and_not_the_rest_after_it_on_a_cpu(
    world: &World,
) -> Result<()> {
    let server = Server::start(Tls)?;
    let mut program = Dialogue::start(&mut world.remote(&server.url, "launch_and_rest"))?;
    program.expect("ready")?;
    let settled = || {
        let mut last = -1.0;
        eventually("its device time had stopped growing", || {
            std::thread::sleep(Duration::from_millis(1200));
            Ok(std::mem::replace(&mut last, total(&server, "guest", "device_seconds")?) == last)
        })
        .map(|()| last)
    };
    let before = settled()?;
    program.resume()?;
    program.expect("launched")?;
    let added = settled()? - before;
    // No core adds to one word in memory 200 million times as quickly as that.
    ensure!(added > 0.03, "the launch has counted for {added} s");
    Ok(())
}
