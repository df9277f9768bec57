//! Sharing a device's memory and its places: the server's part, reservations, and parking to make room.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use telecl_tests::Transport::{Tls, Unix};
use telecl_tests::{Dialogue, Server, eventually, run};

use crate::placement::column;
use crate::round_trips::{ROUND_TRIPS, figure};
use crate::shares::Heavy;
use crate::{World, holding, says, signal, tests};

tests! {
    a_server_offers_only_its_part_of_a_devices_memory
    a_lease_reserves_the_memory_that_it_asks_for
    a_reservation_holds_against_its_own_identitys_quota
    an_idle_session_is_parked_for_one_that_needs_its_memory
    only_as_many_are_parked_as_needed_and_none_of_a_higher_priority
    a_busy_session_is_not_parked_to_make_room
    a_parked_session_waits_for_room_beyond_its_wait
    a_parked_session_that_waits_takes_nothing_from_others
    nobody_is_parked_for_a_session_that_its_quota_keeps_out
    a_reservation_has_idle_sessions_parked_and_is_not_parked_itself
    a_stopped_client_that_cannot_be_parked_is_not_waited_for
    an_idle_session_is_parked_for_one_that_needs_its_place
}

pub const GRANTED: &str = "0";
/// `CL_MEM_OBJECT_ALLOCATION_FAILURE`.
pub const REFUSED: &str = "-4";

const PARKS: &str = "park_after = '1h'\n";

/// A session that has made no call for this long counts as idle.
const IDLE: Duration = Duration::from_millis(1500);

/// A program that makes a buffer of each number of MiB that it is asked for.
pub struct Allocator(pub Dialogue);

impl Allocator {
    pub fn start(world: &World, url: &str) -> Result<Self> {
        Self::of(world.remote(url, "allocate_on_request"))
    }

    pub fn of(mut command: Command) -> Result<Self> {
        let mut program = Dialogue::start(&mut command)?;
        program.expect("ready").map(|()| Self(program))
    }

    #[track_caller]
    pub fn expect(&mut self, mib: u32, code: &str) -> Result<()> {
        let answer = self.0.ask(&mib.to_string())?;
        ensure!(answer == code, "{mib} MiB gave {answer} at {}", std::panic::Location::caller());
        Ok(())
    }

    /// Has it check its buffers. Returns its stderr.
    pub fn finish(mut self) -> Result<String> {
        self.0.resume()?;
        Ok(self.0.finish()?.success()?.stderr)
    }
}

fn parked(server: &Server) -> Result<Vec<String>> {
    let parked = server.sessions()?.into_iter().filter(|session| session["parked"] == true);
    Ok(parked.filter_map(|session| session["identity"].as_str().map(Into::into)).collect())
}

fn a_server_offers_only_its_part_of_a_devices_memory(world: &World) -> Result<()> {
    let server = Server::configured(Tls, "device_memory = '64MiB'")?;
    assert_eq!(column(&server.url, "memory_bytes")?[0], 64 << 20);
    let (mut ann, mut bob) =
        (Allocator::start(world, &server.url)?, Allocator::start(world, &server.invite("bob", &[])?)?);
    ann.expect(40, GRANTED)?;
    bob.expect(30, REFUSED)?;
    bob.expect(20, GRANTED)?;
    ann.expect(5, REFUSED)?;
    ann.finish()?;
    eventually("ann had gone", || Ok(server.sessions()?.len() == 1))?;
    bob.expect(44, GRANTED)?;
    ensure!(bob.finish()?.contains("the device has no room for 30.0 MiB more"));

    let stats =
        run(world.remote(&server.url, "temporaries").arg("100").env("TELECL_STATS", "1"))?.success()?.stderr;
    ensure!(figure(&stats, "clCreateBuffer", ROUND_TRIPS)? <= 2, "{stats}");
    server.reload("")?.success()?;
    let whole = column(&server.url, "memory_bytes")?[0];
    server.reload("device_memory = '25 %'")?.success()?;
    assert_eq!(column(&server.url, "memory_bytes")?[0], whole / 4);
    Ok(())
}

fn a_lease_reserves_the_memory_that_it_asks_for(world: &World) -> Result<()> {
    let server = Server::configured(Tls, "device_memory = '64MiB'\nquota.devices = ['#1']")?;
    let asking = |condition: &str| {
        let mut command = world.remote(&server.url, "allocate_on_request");
        command.envs([("TELECL_DEVICES", "1"), ("TELECL_MATCH", condition), ("TELECL_WAIT", "0s")]);
        command
    };
    let mut first = Allocator::of(asking("memory>=40MiB"))?;
    assert_eq!(column(&server.url, "memory_free_bytes")?, [24 << 20]);
    says(&run(&mut asking("memory>=30MiB"))?, "the devices are full")?;
    let queuing = Dialogue::start(asking("memory>=60MiB").env("TELECL_WAIT", "2min"))?;
    eventually("it counted as waiting", || Ok(column(&server.url, "waiting")? == [1]))?;
    drop(queuing);
    let mut other = Allocator::start(world, &server.invite("bob", &[])?)?;
    other.expect(30, REFUSED)?;
    other.expect(24, GRANTED)?;
    first.expect(40, GRANTED)?;
    first.finish()?;
    eventually("its reservation had gone", || Ok(column(&server.url, "memory_free_bytes")?[0] > 38 << 20))
}

fn a_reservation_holds_against_its_own_identitys_quota(world: &World) -> Result<()> {
    let server = Server::configured(Tls, "quota.memory = '64MiB'")?;
    let mut command = world.remote(&server.url, "allocate_on_request");
    command.envs([("TELECL_DEVICES", "1"), ("TELECL_MATCH", "memory>=48MiB")]);
    let (mut reserving, mut other) = (Allocator::of(command)?, Allocator::start(world, &server.url)?);
    other.expect(20, REFUSED)?;
    other.expect(16, GRANTED)?;
    reserving.expect(48, GRANTED)?;
    reserving.finish()?;
    other.expect(40, GRANTED)
}

fn an_idle_session_is_parked_for_one_that_needs_its_memory(world: &World) -> Result<()> {
    for (transport, limit) in [(Tls, "device_memory = '64MiB'"), (Unix, "quota.memory = '64MiB'")] {
        let server = Server::configured(transport, &format!("{PARKS}{limit}"))?;
        let (mut first, mut second) =
            (Allocator::start(world, &server.url)?, Allocator::start(world, &server.url)?);
        first.expect(40, GRANTED)?;
        eventually("its memory counted as free", || {
            Ok(column(&server.url, "memory_free_bytes")?[0] > 60 << 20)
        })?;
        second.expect(40, GRANTED)?;
        assert_eq!(parked(&server)?.len(), 1);
        // Each comes back whole, in the other's place.
        first.expect(1, GRANTED)?;
        second.finish()?;
        first.finish()?;
    }
    Ok(())
}

fn only_as_many_are_parked_as_needed_and_none_of_a_higher_priority(world: &World) -> Result<()> {
    let priorities = "[identities]\nhigh.priority = 'high'\nlow.priority = 'low'";
    let server = Server::configured(Tls, &format!("{PARKS}device_memory = '64MiB'\n{priorities}"))?;
    let mut holders = Vec::new();
    for name in ["high", "normal", "low"] {
        let mut holder = Allocator::start(world, &server.invite(name, &[])?)?;
        holder.expect(20, GRANTED)?;
        holders.push(holder);
    }
    let mut guest = Allocator::start(world, &server.url)?;
    eventually("two counted as idle", || Ok(column(&server.url, "memory_free_bytes")?[0] > 42 << 20))?;
    guest.expect(50, REFUSED)?;
    assert_eq!(parked(&server)?, [""; 0]);
    guest.expect(15, GRANTED)?;
    assert_eq!(parked(&server)?, ["low"]);
    guest.finish()?;
    holders.into_iter().try_for_each(|holder| holder.finish().map(drop))
}

fn a_busy_session_is_not_parked_to_make_room(world: &World) -> Result<()> {
    let server = Server::configured(Tls, &format!("{PARKS}device_memory = '64MiB'"))?;
    let busy = Heavy::start(world, &server.url)?;
    Allocator::start(world, &server.url)?.expect(64, REFUSED)?;
    ensure!(!server.log().contains("parked"), "{}", server.log());
    busy.stop()
}

fn a_parked_session_waits_for_room_beyond_its_wait(world: &World) -> Result<()> {
    for limit in ["device_memory = '64MiB'", "max_device_sessions = 1\nquota.devices = ['#1']"] {
        let server = Server::configured(Tls, &format!("{PARKS}{limit}\nidentities.owner.priority = 'high'"))?;
        let mut command = world.remote(&server.url, "allocate_on_request");
        command.env("TELECL_WAIT", "1s");
        let mut colleague = Allocator::of(command)?;
        colleague.expect(40, GRANTED)?;
        std::thread::sleep(IDLE);
        let mut owner = Allocator::start(world, &server.invite("owner", &[])?)?;
        owner.expect(40, GRANTED)?;
        colleague.0.resume()?;
        colleague.0.expect_silence(Duration::from_secs(4))?;
        owner.finish()?;
        says(&colleague.0.finish()?.success()?, "waiting for room")?;
        // The program has ended straight after its return.
        assert_eq!(parked(&server)?, [""; 0]);
    }
    Ok(())
}

fn a_parked_session_that_waits_takes_nothing_from_others(world: &World) -> Result<()> {
    let server = Server::configured(
        Tls,
        &format!("{PARKS}device_memory = '64MiB'\nidentities.owner.priority = 'high'"),
    )?;
    let mut waiter = Allocator::start(world, &server.url)?;
    (0..4).try_for_each(|_| waiter.expect(10, GRANTED))?;
    std::thread::sleep(IDLE);
    let mut owner = Allocator::start(world, &server.invite("owner", &[])?)?;
    owner.expect(40, GRANTED)?;
    let mut bystander = Allocator::start(world, &server.invite("bystander", &[])?)?;
    bystander.expect(10, GRANTED)?;
    waiter.0.resume()?;
    waiter.0.expect_silence(Duration::from_secs(4))?;
    assert_eq!(parked(&server)?, ["guest"]);
    assert_eq!(server.log().matches("session started").count(), 3, "{}", server.log());
    owner.finish()?;
    waiter.0.finish()?.success()?;
    bystander.finish().map(drop)
}

fn nobody_is_parked_for_a_session_that_its_quota_keeps_out(world: &World) -> Result<()> {
    let config = format!("{PARKS}device_memory = '64MiB'\n");
    let server = Server::configured(Tls, &config)?;
    let mut waiter = Allocator::start(world, &server.url)?;
    waiter.expect(40, GRANTED)?;
    std::thread::sleep(IDLE);
    let mut bystander = Allocator::start(world, &server.invite("bystander", &[])?)?;
    bystander.expect(40, GRANTED)?;
    server.reload(&format!("{config}identities.guest.memory = '16MiB'"))?.success()?;
    waiter.0.resume()?;
    waiter.0.expect_silence(Duration::from_secs(4))?;
    assert_eq!(parked(&server)?, ["guest"]);
    server.reload(&config)?.success()?;
    waiter.0.finish()?.success()?;
    bystander.finish().map(drop)
}

fn an_idle_session_is_parked_for_one_that_needs_its_place(world: &World) -> Result<()> {
    for devices in ["all", "1"] {
        let server =
            Server::configured(Tls, &format!("{PARKS}max_device_sessions = 1\nquota.devices = ['#1']"))?;
        let mut idle = holding(world, &server.invite("idle", &[])?)?;
        run(world.remote(&server.url, "be_counted").env("TELECL_DEVICES", devices))?.success()?;
        assert_eq!(parked(&server)?, ["idle"]);
        idle.resume()?;
        idle.finish()?.success()?;
    }
    Ok(())
}

fn a_reservation_has_idle_sessions_parked_and_is_not_parked_itself(world: &World) -> Result<()> {
    let server = Server::configured(Tls, &format!("{PARKS}device_memory = '64MiB'\nquota.devices = ['#1']"))?;
    let mut idle = Allocator::start(world, &server.invite("idle", &[])?)?;
    idle.expect(40, GRANTED)?;
    let mut command = world.remote(&server.url, "allocate_on_request");
    command.envs([("TELECL_DEVICES", "1"), ("TELECL_MATCH", "memory>=40MiB")]);
    let mut job = Allocator::of(command)?;
    eventually("the idle one was parked", || Ok(parked(&server)? == ["idle"]))?;
    std::thread::sleep(IDLE);
    Allocator::start(world, &server.url)?.expect(40, REFUSED)?;
    job.expect(40, GRANTED)?;
    job.finish().and_then(|_| idle.finish()).map(drop)
}

fn a_stopped_client_that_cannot_be_parked_is_not_waited_for(world: &World) -> Result<()> {
    let mut server = Server::configured(Unix, &format!("{PARKS}device_memory = '64MiB'"))?;
    let (mut stopped, mut other) =
        (Allocator::start(world, &server.url)?, Allocator::start(world, &server.url)?);
    stopped.expect(40, GRANTED)?;
    signal(stopped.0.pid(), Signal::STOP)?;
    eventually("it counted as idle", || Ok(column(&server.url, "memory_free_bytes")?[0] > 60 << 20))?;
    other.expect(40, REFUSED)?;
    server.await_log("shares memory with it, and is stopped")?;
    signal(stopped.0.pid(), Signal::CONT)?;
    stopped.finish().map(drop)
}
