//! The documented limits, slow peers, and a state directory that meets kills and full disks.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use opencl_sys::*;
use prost::Message;
use telecl_proto::limits::WAIT_LIST;
use telecl_proto::route::COMMANDS_PATH;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::*;
use telecl_tests::{Dialogue, Random, Server, Transport, built, direct, run};
use tokio_stream::StreamExt;

use crate::protocol::{Bare, connect, open_session, with_secret, with_server};
use crate::{World, holding, says, telecld, tests};

tests! {
    a_long_wait_list_is_refused_and_the_session_goes_on
    held_commands_are_refused_past_their_limit
    objects_are_refused_past_their_limit_until_one_is_released
    a_source_that_is_too_large_is_refused_and_the_session_goes_on
    a_batch_that_would_swell_is_refused_in_little_memory
    silent_peers_hold_up_nobody
    the_state_directory_survives_a_kill_at_any_point
    the_state_directory_survives_a_full_disk_in_a_namespace
}

fn a_long_wait_list_is_refused_and_the_session_goes_on(_: &World) -> Result<()> {
    with_server(async |server| {
        let mut bare = Bare::open(server, None).await?;
        for (events, code) in [(WAIT_LIST + 1, CL_OUT_OF_HOST_MEMORY), (WAIT_LIST, CL_SUCCESS)] {
            let (work, wait_for) = (Some(Work::Marker(Marker::default())), vec![Id::mint(); events]);
            assert_eq!(
                bare.call(Body::Enqueue(Enqueue { queue: bare.queue, wait_for, work, ..Default::default() }))
                    .await?,
                code
            );
        }
        Ok(())
    })
}

fn held_commands_are_refused_past_their_limit(_: &World) -> Result<()> {
    with_server(async |server| {
        let (mut bare, gate, large) = (Bare::open(server, None).await?, Id::mint(), Id::mint());
        bare.post(Body::CreateUserEvent(CreateUserEvent { id: Some(gate) }), 0).await?;
        bare.post(bare.create_buffer(large, 64 << 10), 0).await?;
        let from = Some(Place { memory: Some(place::Memory::Buffer(large)), ..Place::default() });
        let work = Some(Work::Read(Read { from, region: Some([64 << 10, 1, 1].into()), ..Read::default() }));
        let queue = bare.queue;
        let read = || {
            Body::Enqueue(Enqueue {
                queue,
                event: Some(Id::mint()),
                wait_for: vec![gate],
                work: work.clone(),
                ..Default::default()
            })
        };
        // These reads add up to 1 GiB, which is the limit.
        for _ in 0..16 << 10 {
            bare.post(read(), 0).await?;
        }
        assert_eq!(bare.call(read()).await?, CL_OUT_OF_HOST_MEMORY);
        Ok(())
    })
}

fn objects_are_refused_past_their_limit_until_one_is_released(_: &World) -> Result<()> {
    with_server(async |server| {
        let mut bare = Bare::open(server, None).await?;
        // A creation that fails leaves its error under its id, which costs the driver nothing.
        let failing = || Command {
            call: 0,
            body: Some(Body::CreateSampler(CreateSampler { id: Some(Id::mint()), ..Default::default() })),
        };
        // The session already has its devices, a context, a queue and a buffer.
        for batch in (0..(1 << 22) - 3 - bare.devices).collect::<Vec<_>>().chunks(1 << 15) {
            bare.sequence += 1;
            let commands = batch.iter().map(|_| failing()).collect();
            bare.commands.send(CommandBatch { sequence: bare.sequence, acknowledged: 0, commands }).await?;
        }
        assert_eq!(bare.call(bare.create_buffer(Id::mint(), 4)).await?, CL_OUT_OF_HOST_MEMORY);
        bare.post(Body::Release(Release { id: Some(bare.buffer) }), 0).await?;
        assert_eq!(bare.call(bare.create_buffer(Id::mint(), 4)).await?, CL_SUCCESS);
        Ok(())
    })
}

fn a_source_that_is_too_large_is_refused_and_the_session_goes_on(world: &World) -> Result<()> {
    says(&run(&mut world.remote(&world.server.url, "build_too_much"))?.success()?, "256 MiB")
}

fn a_batch_that_would_swell_is_refused_in_little_memory(_: &World) -> Result<()> {
    let includes = Includes { files: vec![IncludedFile::default(); 3 << 20], ..Includes::default() };
    let build = Body::BuildProgram(BuildProgram { includes: Some(includes), ..Default::default() });
    for commands in [vec![Command::default(); 100_000], vec![Command { call: 1, body: Some(build) }]] {
        with_server(async |server| {
            let mut bare = Bare::open(server, None).await?;
            bare.commands
                .send(CommandBatch { sequence: bare.sequence + 1, acknowledged: 0, commands })
                .await?;
            assert!(
                matches!(bare.next().await?, notice::Body::Ended(reason) if reason.contains("a batch with over"))
            );
            Ok(())
        })?;
    }

    // These 16 million empty files take 32 MiB on the wire, and would take a GiB if they were all decoded.
    let one_file = Includes { files: vec![IncludedFile::default()], ..Includes::default() };
    let files = one_file.encode_to_vec().repeat(16 << 20);
    let build = enclose(BuildProgram { includes: Some(Includes::default()), ..Default::default() }, files);
    let command = enclose(Command { call: 0, body: Some(Body::BuildProgram(Default::default())) }, build);
    with_server(async |server| {
        let (route, secret) = open_session(server).await?;
        let worker = server.workers()[0];
        let before = peak_mib(worker).context("the worker has gone")?;
        // The worker ends with its session, so its memory is watched from now on.
        let watcher = tokio::spawn(async move {
            let mut peak = before;
            while let Some(now) = peak_mib(worker) {
                peak = peak.max(now);
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            peak
        });

        let batches = tokio_stream::once(EncodedBatch { sequence: 1, commands: vec![command] });
        let request = with_secret(batches.chain(tokio_stream::pending()), &secret)?;
        let mut client = tonic::client::Grpc::new(connect(server, route).await?);
        client.ready().await?;
        let codec = tonic_prost::ProstCodec::<EncodedBatch, NoticeBatch>::default();
        let mut batches = client.streaming(request, COMMANDS_PATH.parse()?, codec).await?.into_inner();
        let mut notices = Vec::new();
        while notices.is_empty() {
            notices = batches.message().await?.context("the session ended without a word")?.notices;
        }
        assert!(
            matches!(&notices[0].body, Some(notice::Body::Ended(why)) if why.contains("a batch with over"))
        );

        let growth = watcher.await? - before;
        ensure!(growth < 512, "the worker grew by {growth} MiB");
        Ok(())
    })
}

/// A `CommandBatch` whose commands are already encoded, so that the test need not hold them decoded either.
#[derive(Message)]
struct EncodedBatch {
    #[prost(uint64, tag = "1")]
    sequence: u64,
    #[prost(bytes = "vec", repeated, tag = "3")]
    commands: Vec<Vec<u8>>,
}

/// Encodes a message whose only field is an empty message, with `contents` in place of the empty one.
fn enclose(outer: impl Message, contents: Vec<u8>) -> Vec<u8> {
    let mut bytes = outer.encode_to_vec();
    assert_eq!(bytes.pop(), Some(0), "the last byte is the empty message's length");
    prost::encode_length_delimiter(contents.len(), &mut bytes).expect("a vector has room");
    [bytes, contents].concat()
}

/// The most memory that a process has had resident, or `None` once it has ended.
fn peak_mib(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<u64>().ok()? >> 10)
}

fn silent_peers_hold_up_nobody(world: &World) -> Result<()> {
    let server = Server::start(Transport::Insecure)?;
    let mut client = holding(world, &server.url)?;
    let session = server.sessions()?[0]["id"].as_str().context("no id")?.to_owned();
    let mut silent = Vec::new();
    for index in 0..800 {
        let mut stream = TcpStream::connect(&server.address)?;
        // Some peers send half a greeting, and some send enough to be routed to the session's worker.
        let greetings = ["", "TELECL/", "PRI * HTTP/2.0\r\n", "", "", "", "", &format!("TELECL/{session}")];
        stream.write_all(greetings[index % 8].as_bytes())?;
        silent.push(stream);
    }
    run(&mut world.remote(&server.url, "transfers_of_every_size_arrive_whole"))?.success()?;
    let threads = fs::read_dir(format!("/proc/{}/task", server.workers()[0]))?.flatten();
    let lanes = threads
        .filter(|task| fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name == "lane\n"));
    assert!(lanes.count() <= 32);
    client.resume()?;
    client.finish()?.success().map(drop)
}

fn the_state_directory_survives_a_kill_at_any_point(world: &World) -> Result<()> {
    let (mut random, folder) = (Random(1), tempfile::tempdir()?);
    for round in 0..300 {
        let state = folder.path().join((round / 6).to_string());
        let arguments = if round % 2 == 0 {
            &["invite", "ann", "--address", "localhost:1"][..]
        } else {
            &["revoke", "ann", "--force"]
        };
        let command = Dialogue::start(telecld().args(arguments).arg("--state-dir").arg(&state))?;
        std::thread::sleep(Duration::from_micros(random.below(8000)));
        drop(command);
        if round % 6 == 5 {
            run(telecld().args(["invite", "ann", "--address", "localhost:1", "--state-dir"]).arg(&state))?
                .success()?;
            run(telecld().args(["invites", "--state-dir"]).arg(&state))?.success()?;
        }
    }
    // A server that is killed leaves its sockets behind.
    let state = folder.path().join("0");
    drop(Server::start_with(Transport::Tls, Some(&state), telecld())?);
    let server = Server::start_with(Transport::Tls, Some(&state), telecld())?;
    assert!(server.sessions()?.is_empty());
    holding(world, &server.invite("ann", &[])?).map(drop)
}

fn the_state_directory_survives_a_full_disk_in_a_namespace(_: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = r#"
        mount -t tmpfs -o size=64k none "$1"
        invite() { "$0" invite "$2" --address localhost:1 --state-dir "$1/state"; }
        fill() { cat /dev/zero >"$1/filler" 2>/dev/null || true; }
        fill "$1"; invite "$1" early && exit 1
        rm "$1/filler"; invite "$1" ann >/dev/null
        fill "$1"; invite "$1" bob && exit 1
        "$0" revoke ann --state-dir "$1/state" >/dev/null
        rm "$1/filler"; "$0" invites --state-dir "$1/state""#;
    let output =
        run(direct("unshare").args(["-rm", "sh", "-ec", script]).arg(built("telecld")).arg(folder.path()))?
            .success()?;
    let rows: Vec<_> = output.stdout.lines().skip(1).collect();
    ensure!(
        rows.len() == 1 && rows[0].starts_with("ann") && rows[0].ends_with("revoked"),
        "{}",
        output.stdout
    );
    says(&output, "No space left")
}
