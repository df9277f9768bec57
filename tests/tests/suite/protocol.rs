//! The server as seen by a client that is generated from the schema and checks nothing itself.

use anyhow::{Context, Result, bail};
use hyper_util::rt::TokioIo;
use opencl_sys::*;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::front_client::FrontClient;
use telecl_proto::v1::session_client::SessionClient;
use telecl_proto::v1::*;
use telecl_proto::version::SPOKEN;
use telecl_tests::{Server, Transport};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};

use crate::{World, tests};

tests! {
    a_version_mismatch_says_which_side_to_upgrade
    a_worker_takes_only_its_sessions_secret
    unchecked_commands_get_errors_and_the_session_goes_on
    a_late_error_fails_its_event_and_its_queue
    another_sessions_ids_and_addresses_mean_nothing
    a_repeated_batch_runs_once_and_a_gap_ends_the_session
    a_launch_gets_the_object_that_an_id_names_now
    a_predicted_kernel_runs_only_with_the_parameters_that_it_really_has
    a_wrongly_predicted_context_is_reported_and_fails_each_use
    a_client_that_cannot_move_is_neither_moved_nor_parked
}

pub fn with_server(test: impl AsyncFnOnce(&Server) -> Result<()>) -> Result<()> {
    with_configured_server("", test)
}

fn with_configured_server(config: &str, test: impl AsyncFnOnce(&Server) -> Result<()>) -> Result<()> {
    let server = Server::configured(Transport::Insecure, config)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime
        .block_on(async { tokio::time::timeout(std::time::Duration::from_secs(60), test(&server)).await })?
}

pub async fn connect(server: &Server, preamble: String) -> Result<Channel> {
    let mut stream = tokio::net::TcpStream::connect(&server.address).await?;
    stream.write_all(preamble.as_bytes()).await?;
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| std::future::ready(stream.take().context("used already")));
    Ok(Endpoint::from_static("http://telecl").connect_with_connector(once).await?)
}

/// Opens a session. Returns the preamble that routes a connection to its worker, and its secret.
pub async fn open_session(server: &Server) -> Result<(String, String)> {
    let mut front = FrontClient::new(connect(server, String::new()).await?);
    let opened = front.open(OpenRequest { versions: Some(SPOKEN), ..Default::default() }).await?.into_inner();
    Ok((telecl_proto::route::preamble(opened.session.context("no session")?), opened.secret))
}

pub fn with_secret<T>(messages: T, secret: &str) -> Result<tonic::Request<T>> {
    let mut request = tonic::Request::new(messages);
    request.metadata_mut().insert("authorization", format!("Bearer {secret}").parse()?);
    Ok(request)
}

/// A session with a context, a queue and a buffer of 64 bytes.
pub struct Bare {
    pub commands: mpsc::Sender<CommandBatch>,
    notices: tonic::Streaming<NoticeBatch>,
    heard: std::collections::VecDeque<notice::Body>,
    pub sequence: u64,
    acknowledged: u64,
    pub context: Option<Id>,
    pub queue: Option<Id>,
    pub buffer: Id,
    pub devices: usize,
}

impl Bare {
    pub async fn open(server: &Server, secret: Option<&str>) -> Result<Self> {
        let mut front = FrontClient::new(connect(server, String::new()).await?);
        let inventory = front.list(ListRequest { versions: Some(SPOKEN) }).await?.into_inner();
        let (route, own_secret) = open_session(server).await?;
        let channel = connect(server, route).await?;
        let (commands, batches) = mpsc::channel(8);
        let request = with_secret(ReceiverStream::new(batches), secret.unwrap_or(&own_secret))?;
        let notices = SessionClient::new(channel).commands(request).await?.into_inner();

        let (context, queue, buffer, device) =
            (Some(Id::mint()), Some(Id::mint()), Id::mint(), inventory.platforms[0].devices[0].id);
        let mut bare = Self {
            commands,
            notices,
            heard: Default::default(),
            sequence: 0,
            acknowledged: 0,
            context,
            queue,
            buffer,
            devices: inventory.loads.len(),
        };
        bare.post(
            Body::CreateContext(CreateContext {
                id: context,
                devices: device.into_iter().collect(),
                ..Default::default()
            }),
            0,
        )
        .await?;
        bare.post(Body::CreateQueue(CreateQueue { id: queue, context, device, ..Default::default() }), 0)
            .await?;
        assert_eq!(bare.call(bare.create_buffer(buffer, 64)).await?, CL_SUCCESS);
        Ok(bare)
    }

    pub fn create_buffer(&self, id: Id, size: u64) -> Body {
        Body::CreateBuffer(CreateBuffer { id: Some(id), context: self.context, size, ..Default::default() })
    }

    pub fn enqueue(&self, work: Work) -> Body {
        Body::Enqueue(Enqueue {
            queue: self.queue,
            event: Some(Id::mint()),
            work: Some(work),
            ..Default::default()
        })
    }

    fn read(&self, memory: place::Memory, offset: usize, size: usize) -> Body {
        let from = Place { memory: Some(memory), origin: Some([offset, 0, 0].into()), ..Place::default() };
        self.enqueue(Work::Read(Read {
            from: Some(from),
            region: Some([size, 1, 1].into()),
            ..Read::default()
        }))
    }

    pub async fn post(&mut self, body: Body, call: u64) -> Result<()> {
        self.sequence += 1;
        let commands = vec![Command { call, body: Some(body) }];
        Ok(self.commands.send(CommandBatch { sequence: self.sequence, acknowledged: 0, commands }).await?)
    }

    pub async fn next(&mut self) -> Result<notice::Body> {
        loop {
            if let Some(body) = self.heard.pop_front() {
                return Ok(body);
            }
            let batch = self.notices.message().await?.context("the session has ended")?;
            self.acknowledged = self.acknowledged.max(batch.acknowledged);
            let bodies = batch.notices.into_iter().filter_map(|notice| notice.body);
            // A `Refusal` notice is only a message for the user. The error itself follows it.
            self.heard.extend(bodies.filter(|body| !matches!(body, notice::Body::Refusal(_))));
        }
    }

    pub async fn call(&mut self, body: Body) -> Result<i32> {
        self.post(body, 1).await?;
        match self.next().await? {
            notice::Body::Reply(reply) => Ok(reply.code),
            other => bail!("{other:?} came in place of a reply"),
        }
    }

    /// Runs a command that must succeed, and gives the bytes that it has read, if any.
    async fn complete(&mut self, command: Body) -> Result<Vec<u8>> {
        self.post(command, 0).await?;
        match self.next().await? {
            notice::Body::Done(Done { status: CL_COMPLETE, data, .. }) => Ok(data.into()),
            other => bail!("{other:?} came in place of a command's end"),
        }
    }
}

fn a_version_mismatch_says_which_side_to_upgrade(_: &World) -> Result<()> {
    with_server(async |server| {
        let mut front = FrontClient::new(connect(server, String::new()).await?);
        let mut ask = async |oldest, newest| {
            front.list(ListRequest { versions: Some(Versions { oldest, newest }) }).await
        };
        assert!(ask(0, 0).await.is_err_and(|status| status.message().ends_with("upgrade the client")));
        assert!(ask(98, 99).await.is_err_and(|status| status.message().ends_with("upgrade the server")));
        assert_eq!(ask(1, 99).await?.get_ref().version, SPOKEN.newest);
        Ok(())
    })
}

fn a_worker_takes_only_its_sessions_secret(_: &World) -> Result<()> {
    with_server(async |server| {
        assert!(Bare::open(server, Some("a guess")).await.is_err());

        let ((route, own), (_, others)) = (open_session(server).await?, open_session(server).await?);
        for (secret, is_taken) in [(&others[..], false), (&own[..own.len() - 1], false), (&own, true)] {
            let mut client = SessionClient::new(connect(server, route.clone()).await?);
            let lane = client.lane(with_secret(tokio_stream::pending(), secret)?).await;
            let mut client = SessionClient::new(connect(server, route.clone()).await?);
            let commands = client.commands(with_secret(tokio_stream::pending(), secret)?).await;
            assert_eq!([lane.is_ok(), commands.is_ok()], [is_taken; 2]);
        }
        Ok(())
    })
}

fn unchecked_commands_get_errors_and_the_session_goes_on(_: &World) -> Result<()> {
    with_server(async |server| {
        let mut bare = Bare::open(server, None).await?;
        let buffer = place::Memory::Buffer(bare.buffer);
        let to = Some(Place { memory: Some(buffer), ..Place::default() });
        let short =
            Write { to, region: Some([64, 1, 1].into()), data: Some(vec![0; 8].into()), ..Write::default() };
        let host_pointer = CreateBuffer {
            id: Some(Id::mint()),
            context: bare.context,
            flags: CL_MEM_USE_HOST_PTR,
            size: 8,
            ..Default::default()
        };
        let cases = [
            (bare.read(buffer, 60, 8), CL_INVALID_VALUE),
            (bare.read(buffer, usize::MAX, 8), CL_INVALID_VALUE),
            (bare.read(place::Memory::Buffer(Id::mint()), 0, 8), CL_INVALID_MEM_OBJECT),
            (bare.read(place::Memory::Buffer(bare.context.unwrap_or_default()), 0, 8), CL_INVALID_MEM_OBJECT),
            (bare.read(place::Memory::Image(bare.buffer), 0, 8), CL_INVALID_MEM_OBJECT),
            (bare.read(place::Memory::Svm(0x5555_5555_4000), 0, 8), CL_INVALID_VALUE),
            (bare.enqueue(Work::Write(short)), CL_INVALID_VALUE),
            (bare.enqueue(Work::Launch(Launch::default())), CL_INVALID_KERNEL),
            (bare.create_buffer(bare.buffer, 8), CL_INVALID_VALUE),
            (Body::CreateBuffer(host_pointer), CL_INVALID_VALUE),
            (Body::SetUserEvent(SetUserEvent { id: Some(Id::mint()), status: 0 }), CL_INVALID_EVENT),
            (Body::Patch(Patch { slab: Some(bare.buffer), ..Patch::default() }), CL_INVALID_VALUE),
            (Body::Forget(Span { address: 0x5555_5555_4000, size: 8 }), CL_INVALID_VALUE),
            (
                Body::CreateSlab(CreateSlab {
                    id: Some(Id::mint()),
                    context: bare.context,
                    size: 5,
                    ..Default::default()
                }),
                CL_INVALID_BUFFER_SIZE,
            ),
            (
                Body::CreateWindow(CreateWindow {
                    id: Some(Id::mint()),
                    context: bare.context,
                    offset: 0,
                    size: 4096,
                }),
                CL_INVALID_OPERATION,
            ),
            (bare.read(buffer, 0, 64), CL_SUCCESS),
        ];
        for (index, (body, code)) in cases.into_iter().enumerate() {
            assert_eq!(bare.call(body).await?, code, "case {index}");
        }
        Ok(())
    })
}

fn a_late_error_fails_its_event_and_its_queue(_: &World) -> Result<()> {
    with_server(async |server| {
        let (mut bare, empty) = (Bare::open(server, None).await?, Id::mint());
        bare.post(bare.create_buffer(empty, 0), 0).await?;
        bare.post(bare.read(place::Memory::Buffer(empty), 0, 4), 0).await?;
        assert_eq!(
            bare.next().await?,
            notice::Body::Failure(Failure { queue: bare.queue, code: CL_INVALID_BUFFER_SIZE })
        );
        assert!(matches!(
            bare.next().await?,
            notice::Body::Done(Done { status: CL_INVALID_BUFFER_SIZE, .. })
        ));
        Ok(())
    })
}

fn a_repeated_batch_runs_once_and_a_gap_ends_the_session(_: &World) -> Result<()> {
    with_server(async |server| {
        let mut bare = Bare::open(server, None).await?;
        assert_eq!(bare.acknowledged, bare.sequence);
        // This batch repeats a sequence number. If it ran, its error would be the next reply.
        bare.sequence -= 1;
        bare.post(bare.create_buffer(bare.buffer, 64), 1).await?;
        assert_eq!(bare.call(bare.create_buffer(Id::mint(), 64)).await?, CL_SUCCESS);
        bare.sequence += 1;
        bare.post(bare.create_buffer(Id::mint(), 64), 1).await?;
        assert!(matches!(bare.next().await?, notice::Body::Ended(reason) if reason.contains("was due")));
        Ok(())
    })
}

fn another_sessions_ids_and_addresses_mean_nothing(_: &World) -> Result<()> {
    with_server(async |server| {
        let (mut owner, mut other) = (Bare::open(server, None).await?, Bare::open(server, None).await?);
        let slab =
            CreateSlab { id: Some(Id::mint()), context: owner.context, size: 1 << 20, ..Default::default() };
        owner.post(Body::CreateSlab(slab), 1).await?;
        let notice::Body::Reply(Reply { value: Some(reply::Value::Slab(slab)), .. }) = owner.next().await?
        else {
            bail!("no slab")
        };
        assert_eq!(other.call(other.read(place::Memory::Svm(slab.address), 0, 8)).await?, CL_INVALID_VALUE);
        assert_eq!(
            other.call(other.read(place::Memory::Buffer(owner.buffer), 0, 8)).await?,
            CL_INVALID_MEM_OBJECT
        );
        assert_eq!(owner.call(owner.read(place::Memory::Svm(slab.address), 0, 8)).await?, CL_SUCCESS);
        Ok(())
    })
}

fn a_launch_gets_the_object_that_an_id_names_now(_: &World) -> Result<()> {
    with_server(async |server| {
        let (mut bare, program) = (Bare::open(server, None).await?, Some(Id::mint()));
        let source = "kernel void k(global uchar *v, uchar n) { *v = n; }";
        let origin = Some(create_program::Origin::Source(source.into()));
        let create = CreateProgram { id: program, context: bare.context, origin, ..Default::default() };
        bare.post(Body::CreateProgram(create), 0).await?;
        assert_eq!(bare.call(Body::BuildProgram(BuildProgram { program, ..Default::default() })).await?, 0);

        // A sub-buffer keeps each released buffer alive. So the next buffer has a different handle in the driver,
        // and a write to the wrong one can be seen.
        let (reused, views) = (bare.buffer, [Id::mint(), Id::mint()]);
        for (view, number) in views.into_iter().zip(1u8..) {
            let part =
                CreateSubBuffer { id: Some(view), parent: Some(reused), size: 1, ..Default::default() };
            assert_eq!(bare.call(Body::CreateSubBuffer(part)).await?, CL_SUCCESS);
            let values = [argument::Value::Memory(reused), argument::Value::Data(vec![number].into())];
            let arguments = values.map(|value| Argument { value: Some(value) }).into();
            let kernel = Some(BoundKernel { program, arguments, ..Default::default() });
            let launch =
                Launch { kernel, dimensions: 1, global: Some([1, 0, 0].into()), ..Default::default() };
            bare.complete(bare.enqueue(Work::Launch(launch))).await?;
            bare.post(Body::Release(Release { id: Some(reused) }), 0).await?;
            assert_eq!(bare.call(bare.create_buffer(reused, 64)).await?, CL_SUCCESS);
        }
        for (view, number) in views.into_iter().zip(1u8..) {
            assert_eq!(bare.complete(bare.read(place::Memory::Buffer(view), 0, 1)).await?, [number]);
        }
        Ok(())
    })
}

/// The digest is right each time, so only the worker's own comparison keeps a value from being taken for a pointer.
fn a_predicted_kernel_runs_only_with_the_parameters_that_it_really_has(_: &World) -> Result<()> {
    with_server(async |server| {
        let mut bare = Bare::open(server, None).await?;
        let create = async |bare: &mut Bare| {
            let origin =
                Some(create_program::Origin::Source("kernel void k(global char *v) { *v = 1; }".into()));
            let create =
                CreateProgram { id: Some(Id::mint()), context: bare.context, origin, devices: Vec::new() };
            let build = BuildProgram { program: create.id, ..Default::default() };
            bare.post(Body::CreateProgram(create), 0).await.map(|()| build)
        };
        let build = create(&mut bare).await?;
        bare.post(Body::BuildProgram(build), 1).await?;
        let notice::Body::Reply(Reply { value: Some(reply::Value::Program(state)), .. }) =
            bare.next().await?
        else {
            bail!("the build has no description");
        };

        for (kind, value, status) in [
            (ParameterKind::Value, argument::Value::Data(vec![8; 8].into()), CL_INVALID_PROGRAM_EXECUTABLE),
            (ParameterKind::Pointer, argument::Value::Memory(bare.buffer), CL_COMPLETE),
        ] {
            let (build, built, mut kernels) = (create(&mut bare).await?, Id::mint(), state.kernels.clone());
            kernels[0].parameters[0].set_kind(kind);
            let arguments = vec![Argument { value: Some(value) }];
            let kernel = Some(BoundKernel { program: build.program, arguments, ..Default::default() });
            let launch =
                Launch { kernel, dimensions: 1, global: Some([1, 0, 0].into()), ..Default::default() };
            let predicted = Predicted {
                event: Some(built),
                thread: 1,
                digest: telecl_proto::prediction::digest(&state).to_vec().into(),
                kernels,
                command: Some(predicted::Command::BuildProgram(build)),
            };
            bare.post(Body::Predicted(predicted), 0).await?;
            let (event, work) = (Some(Id::mint()), Some(Work::Launch(launch)));
            let enqueue =
                Enqueue { queue: bare.queue, event, work, wait_for: vec![built], ..Default::default() };
            bare.post(Body::Enqueue(enqueue), 0).await?;
            let mut ends = Vec::new();
            while ends.len() < 2 {
                if let notice::Body::Done(done) = bare.next().await? {
                    ends.push((done.event, done.status));
                }
            }
            assert_eq!(ends, [(Some(built), status), (event, status)]);
        }
        Ok(())
    })
}

fn a_wrongly_predicted_context_is_reported_and_fails_each_use(_: &World) -> Result<()> {
    with_server(async |server| {
        let (mut bare, event) = (Bare::open(server, None).await?, Some(Id::mint()));
        bare.context = Some(Id::mint());
        let create = CreateContext { id: bare.context, devices: vec![Id::mint()], ..Default::default() };
        let command = Some(predicted::Command::CreateContext(create));
        bare.post(Body::Predicted(Predicted { event, command, ..Default::default() }), 0).await?;
        let verdict = Done { event, status: CL_INVALID_DEVICE, ..Done::default() };
        assert_eq!(bare.next().await?, notice::Body::Done(verdict));
        assert_eq!(bare.call(bare.create_buffer(Id::mint(), 4)).await?, CL_INVALID_DEVICE);
        Ok(())
    })
}

/// A client of release 0.1.0 opens its session in this way.
fn a_client_that_cannot_move_is_neither_moved_nor_parked(_: &World) -> Result<()> {
    with_configured_server("park_after = '100ms'\nmove_on_drain = true", async |server| {
        let mut bare = Bare::open(server, None).await?;
        crate::says(&server.manage(&["move", "--all"])?, "its client is too old to move")?;
        server.manage(&["drain"])?.success()?;
        tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
        assert_eq!(server.sessions()?[0]["parked"], false);
        assert_eq!(bare.call(bare.create_buffer(Id::mint(), 64)).await?, CL_SUCCESS);
        Ok(())
    })
}
