//! The bytes that real programs' habits cost, counted on the link. Each program checks its own result.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use opencl_sys::CL_INVALID_VALUE;
use rustix::process::Signal;
use telecl_proto::compressed::compress_block;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::session_client::SessionClient;
use telecl_proto::v1::{Chunk, Compressed, Id, Recall};
use telecl_tests::{Carried, Dialogue, Link, Server, Shape, Transport, client, eventually, run};

use crate::protocol::{Bare, connect, open_session, with_secret, with_server};
use crate::round_trips::{ROUND_TRIPS, figure};
use crate::{World, signal, telecld, tests};

tests! {
    a_scene_travels_once_even_across_a_restart_and_an_edit
    a_rewrite_sends_what_has_changed
    long_sources_and_headers_travel_once
    a_fetched_binary_is_compressed_on_a_slow_link
    a_command_that_does_not_fit_its_recall_ends_its_session
    a_slow_link_is_noticed_and_compressed_both_ways
    a_link_that_is_found_to_be_slow_uses_the_cache
    a_small_read_overtakes_another_queues_large_one
    a_fast_link_carries_bytes_as_they_are
    maps_and_staging_buffers_move_only_what_the_device_needs
    a_failed_unmap_does_not_count_as_sent
    a_damaged_or_removed_cache_costs_only_an_upload
    a_damaged_cache_of_the_compilers_ends_one_session_at_most
    an_identity_finds_nothing_that_another_has_cached
    a_cache_stays_within_its_size_and_trimming_follows_no_link
    a_block_that_expands_too_far_ends_only_its_session
    blocking_writes_return_while_the_worker_is_stopped_up_to_a_bound
}

const MB: u64 = 1_000_000;
const SCENE: u64 = 64 << 20;

/// What a program sends across a link that is as quick as can be. `program` gets the URL that leads through it.
fn carried_by(server: &Server, url: &str, program: impl FnOnce(&str) -> Result<()>) -> Result<Carried> {
    let mut link = Link::new(Shape::RACK);
    let near = link.forward("127.0.0.1:0".parse()?, server.address.parse()?)?;
    program(&url.replace(&server.address, &near.to_string()))?;
    // A worker writes its last chunks to the cache as its session ends.
    eventually("the session ends", || Ok(server.sessions()?.is_empty()))?;
    Ok(link.take_carried())
}

/// The bytes that a habit costs across a link that is said to have this `speed`.
fn cost_as(world: &World, server: &Server, url: &str, habit: &str, speed: &str) -> Result<u64> {
    let traffic = world.bench_program("traffic")?;
    let program =
        |url: &str| run(client(url, traffic).arg(habit).env("TELECL_LINK", speed))?.success().map(drop);
    Ok(carried_by(server, url, program)?.total())
}

fn cost(world: &World, server: &Server, habit: &str) -> Result<u64> {
    cost_as(world, server, &server.url, habit, "slow")
}

fn at_most(bytes: u64, most: u64) -> Result<()> {
    ensure!(bytes <= most, "{bytes} bytes travelled, and {most} would do");
    Ok(())
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let files = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => files_in(&entry.path()),
        _ => vec![entry.path()],
    };
    entries.flat_map(files).collect()
}

fn cache_of(server: &Server) -> PathBuf {
    server.state().join("cache/invite-guest")
}

fn a_scene_travels_once_even_across_a_restart_and_an_edit(world: &World) -> Result<()> {
    let state = tempfile::tempdir()?;
    let start = || Server::start_with(Transport::Tls, Some(state.path()), telecld());
    let first = cost(world, &start()?, "scene")?;
    ensure!((SCENE..SCENE + MB / 2).contains(&first), "{first}");
    let server = start()?;
    at_most(cost(world, &server, "scene")?, 7 * MB / 10)?;
    at_most(cost(world, &server, "edited_scene")?, 4 * MB)
}

fn a_rewrite_sends_what_has_changed(world: &World) -> Result<()> {
    at_most(cost(world, &Server::start(Transport::Tls)?, "rewrites")?, 24 * MB)
}

fn long_sources_and_headers_travel_once(world: &World) -> Result<()> {
    let (server, folder) = (Server::start(Transport::Tls)?, tempfile::tempdir()?);
    let cost = |url: &str, edit| {
        let build = |url: &str| {
            let mut command = world.remote(url, "build_from_long_random_texts");
            run(command.arg(edit).current_dir(&folder))?.success().map(drop)
        };
        carried_by(&server, url, build).map(|carried| carried.up)
    };
    let whole = 19 * MB / 10;
    ensure!(cost(&server.url, "0")? > whole);
    at_most(cost(&server.url, "0")?, MB / 4).context("the same texts")?;
    at_most(cost(&server.url, "7")?, MB / 2).context("edited texts")?;
    ensure!(cost(&server.invite("other", &[])?, "0")? > whole, "another identity's cache was used");
    for file in files_in(&cache_of(&server).join("content-1")) {
        let mut damaged = fs::read(&file)?;
        damaged.reverse();
        fs::write(&file, damaged)?;
    }
    ensure!(cost(&server.url, "0")? > whole, "a damaged cache was used");
    Ok(())
}

fn a_fetched_binary_is_compressed_on_a_slow_link(world: &World) -> Result<()> {
    let (server, folder) = (Server::start(Transport::Tls)?, tempfile::tempdir()?);
    let bytes_down = |speed| {
        let fetch = |url: &str| {
            let mut command = world.remote(url, "fetch_a_binary_with_a_table");
            run(command.env("TELECL_LINK", speed).current_dir(&folder))?.success().map(drop)
        };
        carried_by(&server, &server.url, fetch).map(|carried| carried.down)
    };
    at_most(bytes_down("slow")?, bytes_down("fast")? / 2)
}

fn a_command_that_does_not_fit_its_recall_ends_its_session(_: &World) -> Result<()> {
    with_server(async |server| {
        let cases =
            [(vec![], "lacks a chunk"), (vec![9], "lacks a chunk"), (vec![4, 4], "has more than its chunks")];
        for (ended, (chunk_bytes, reason)) in cases.into_iter().enumerate() {
            let (mut bare, id) = (Bare::open(server, None).await?, Some(Id::mint()));
            let recall = |bytes| Body::Recall(Recall { id, content_hashes: vec![vec![1; bytes].into()] });
            assert_eq!(bare.call(recall(31)).await?, CL_INVALID_VALUE);
            assert_eq!(bare.call(recall(32)).await?, 0);
            let command = Compressed { recall: id, chunk_bytes, ..compress_block(&[0; 8]) };
            ensure!(bare.call(Body::Compressed(command)).await.is_err(), "it was answered");
            while server.log().matches("session failed: a compressed command").count() == ended {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            let log = server.log();
            let latest = log.rsplit("session failed: a compressed command ").next().unwrap_or_default();
            ensure!(latest.starts_with(reason), "{log}");
        }
        Ok(())
    })
}

fn a_slow_link_is_noticed_and_compressed_both_ways(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let link = Link::to(&server, Shape { round_trip: Duration::from_millis(2), megabits_per_second: 20 })?;
    run(client(&link.url, world.bench_program("traffic")?).arg("labels"))?.success()?;
    at_most(link.take_carried().total(), 9 * MB)
}

fn a_link_that_is_found_to_be_slow_uses_the_cache(world: &World) -> Result<()> {
    let (server, traffic) = (Server::start(Transport::Tls)?, world.bench_program("traffic")?);
    let link = Link::to(&server, Shape::HOME)?;
    let cost = || {
        run(client(&link.url, &traffic).arg("scene"))?.success()?;
        eventually("the session ends", || Ok(server.sessions()?.is_empty()))
            .map(|()| link.take_carried().total())
    };
    ensure!(cost()? > SCENE);
    at_most(cost()?, SCENE / 4)
}

fn a_small_read_overtakes_another_queues_large_one(world: &World) -> Result<()> {
    let link =
        Link::to(&world.server, Shape { round_trip: Duration::from_millis(2), megabits_per_second: 10 })?;
    run(world.remote(&link.url, "read_a_word_beside_a_large_read").env("TELECL_LINK", "fast"))?.success()?;
    at_most(link.take_carried().down, 8 * MB)
}

fn a_fast_link_carries_bytes_as_they_are(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    ensure!(cost_as(world, &server, &server.url, "labels", "fast")? > SCENE);
    ensure!(!cache_of(&server).join("content-1").exists(), "an upload was cached");
    Ok(())
}

fn maps_and_staging_buffers_move_only_what_the_device_needs(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    for habit in ["maps", "staging"] {
        at_most(cost_as(world, &server, &server.url, habit, "fast")?, 9 * MB).context(habit)?;
    }
    let link = Link::to(&server, Shape::RACK)?;
    let fetched = |passes| {
        run(world.remote(&link.url, "maps_of_a_table_that_kernels_only_read").arg(passes))?.success()?;
        anyhow::Ok(link.take_carried().down)
    };
    at_most(fetched("9")?.saturating_sub(fetched("0")?), 64 << 10)
}

fn a_failed_unmap_does_not_count_as_sent(world: &World) -> Result<()> {
    run(&mut world.remote(&world.server.url, "an_unmap_that_failed_is_made_again"))?.success().map(drop)
}

fn a_damaged_or_removed_cache_costs_only_an_upload(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let content = cache_of(&server).join("content-1");
    cost(world, &server, "scene")?;
    let files = files_in(&content);
    let mut flipped = fs::read(&files[0])?;
    flipped[1000] ^= 1;
    fs::write(&files[0], &flipped)?;
    fs::write(&files[1], "")?;
    fs::copy(&files[3], &files[2])?;
    fs::remove_file(&files[3])?;
    run(telecl_tests::direct("mkfifo").arg(&files[3]))?.success()?;
    let mended = cost(world, &server, "scene")?;
    ensure!((3 * (64 << 10)..6 * MB).contains(&mended), "{mended}");
    ensure!(fs::read(&files[0])? != flipped, "a damaged file was kept");

    // A file in the folder's place fails every read and write, as a broken or full disk would.
    fs::remove_dir_all(&content).and_then(|()| fs::write(&content, ""))?;
    ensure!(cost(world, &server, "scene")? > SCENE);
    Ok(())
}

fn a_damaged_cache_of_the_compilers_ends_one_session_at_most(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let compute = || {
        let output = run(&mut world.remote(&server.url, "fetch_a_binary_with_a_table"))?;
        eventually("the session ends", || Ok(server.sessions()?.is_empty())).map(|()| output)
    };
    compute()?.success()?;
    for file in files_in(&cache_of(&server)) {
        fs::File::options().write(true).open(file)?.set_len(100)?;
    }
    compute()?.success().or_else(|_| compute()?.success()).map(drop)
}

fn an_identity_finds_nothing_that_another_has_cached(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    cost(world, &server, "scene")?;
    ensure!(cost_as(world, &server, &server.invite("other", &[])?, "scene", "slow")? > SCENE);
    Ok(())
}

fn a_cache_stays_within_its_size_and_trimming_follows_no_link(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "cache_size = \"16MiB\"")?;
    cost(world, &server, "hello")?;
    let (cache, outside) = (cache_of(&server), server.state().join("outside"));
    fs::create_dir(&outside).and_then(|()| fs::write(outside.join("kept"), vec![1; 20 << 20]))?;
    std::os::unix::fs::symlink(&outside, cache.join("link"))?;
    fs::write(cache.join("a compiler's file"), vec![1; 20 << 20])?;
    cost(world, &server, "scene")?;
    let size =
        || files_in(&cache).iter().filter_map(|file| file.symlink_metadata().ok()).map(|it| it.len()).sum();
    eventually("the cache is trimmed", || Ok((0..=16u64 << 20).contains(&size())))?;
    cost(world, &server, "scene")?;
    eventually("the cache is trimmed", || Ok((8u64 << 20..=16 << 20).contains(&size())))?;
    ensure!(outside.join("kept").exists(), "a file outside the cache was removed");
    Ok(())
}

fn a_block_that_expands_too_far_ends_only_its_session(_: &World) -> Result<()> {
    with_server(async |server| {
        let (mut bystander, (route, secret)) = (Bare::open(server, None).await?, open_session(server).await?);
        let session = server.sessions()?.len();
        // One byte, and then 274 copies of it, where 100 bytes are stated.
        let data = vec![0x1f, 7, 1, 0, 255, 0, 0x10, 7].into();
        let chunk =
            Chunk { transfer: Some(Id::mint()), turn: 1, data, expanded_bytes: 100, ..Chunk::default() };
        let chunks = tokio_stream::StreamExt::chain(tokio_stream::iter([chunk]), tokio_stream::pending());
        let mut lanes = SessionClient::new(connect(server, route).await?);
        let _lane = lanes.lane(with_secret(chunks, &secret)?).await;
        while !server.log().contains("session failed: a compressed chunk does not expand to its stated size")
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(server.sessions()?.len(), session - 1);
        assert_eq!(bystander.call(bystander.create_buffer(Id::mint(), 64)).await?, 0);
        Ok(())
    })
}

fn blocking_writes_return_while_the_worker_is_stopped_up_to_a_bound(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "resume_for = \"60s\"")?;
    for last_signal in [Signal::CONT, Signal::KILL] {
        let mut command = world.remote(&server.url, "blocking_writes_of_one_array");
        let mut program = Dialogue::start(command.env("TELECL_LINK", "slow"))?;
        program.expect("warm")?;
        let worker = *server.workers().last().context("no worker")?;
        signal(worker, Signal::STOP)?;
        let returned = program.resume().and_then(|()| program.expect("64 MiB have returned"));
        let resumed = returned.and_then(|()| program.resume());
        // This only gives a ninth write that ignored the bound the time to return.
        std::thread::sleep(Duration::from_millis(300));
        signal(worker, last_signal)?;
        let (output, goes_on) = (resumed.and_then(|()| program.finish())?, last_signal == Signal::CONT);
        ensure!(
            [output.succeeded(), output.stdout.contains("more has returned")] == [goes_on; 2],
            "{output:?}"
        );
    }

    let mut command = server.client(world.bench_program("traffic")?);
    let stats = run(command.arg("blocking_writes").env("TELECL_STATS", "1"))?.success()?.stderr;
    assert_eq!(figure(&stats, "clEnqueueWriteBuffer", ROUND_TRIPS)?, 0);
    Ok(())
}
