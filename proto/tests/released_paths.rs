//! Every public path that this crate had in release 0.1.0, with its type. Generated messages are left to `buf breaking`.
//!
//! If an item moves and leaves no hidden re-export, or its signature changes, this file stops compiling. Never remove
//! a line. The one released path that is missing is `Arena::with_slot`, which was unsound.

// The functions exist to be type-checked, and each spells out a released signature.
#![allow(dead_code, clippy::type_complexity)]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use clap::{ArgMatches, Command};
use telecl_proto::ClResult;
use telecl_proto::link::lane::{Encoder, Endpoint};
use telecl_proto::link::{Bell, Link, Socket};
use telecl_proto::mirror::runs::Runs;
use telecl_proto::shared::Arena;
use telecl_proto::v1::{
    Answer, Answers, Chunk, Credential, DeviceLoad, Id, Notice, PlatformDescription, SlabKind, Take, Triple,
    Versions, Wait,
};

#[derive(clap::Args)]
struct Flags {}

/// An endpoint with only the methods that the release required.
struct Idle;

impl Endpoint for Idle {
    fn next_chunk(&self, _: &mut Encoder) -> Option<Bytes> {
        None
    }

    fn deliver(&self, _: Chunk) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_bell_under_its_released_name_still_wakes_a_waiting_thread() {
    let (near, _far) = UnixStream::pair().unwrap();
    let (socket, bell, started) = (Socket::new(near.into()), Bell::new().unwrap(), Instant::now());
    bell.ring();
    assert!(!socket.wait(true, Some(&bell), Some(Duration::from_secs(120))));
    assert!(started.elapsed() < Duration::from_secs(120));
}

fn trait_implementations() {
    use telecl_proto::invite::{HostPort, Invite};
    use telecl_proto::link::lane::Bells;
    use telecl_proto::link::{Io, Stream};
    use telecl_proto::{checkup, sequence, slots};
    fn is_io<T: Io>() {}
    fn has_descriptor<T: AsFd>() {}
    fn has_default<T: Default>() {}
    fn converts<A: From<B>, B>() {}
    fn parses<T: std::str::FromStr>() {}
    fn displays<T: std::fmt::Display>() {}
    let _ = (is_io::<Stream>, has_descriptor::<Arena>, has_descriptor::<Bell>, has_descriptor::<Socket>);
    let _ = (has_default::<Bells>, has_default::<Encoder>, has_default::<sequence::Sequencer>);
    let _ = (has_default::<slots::Sent<u8>>, has_default::<slots::Seen>, has_default::<checkup::Checkup>);
    let _ = (converts::<Triple, [usize; 3]>, converts::<[usize; 3], Triple>, converts::<Id, uuid::Uuid>);
    let _ = (converts::<Answer, ClResult<Bytes>>, parses::<Invite>, parses::<HostPort>);
    let _ = (displays::<HostPort>, displays::<Id>);
}

fn root() {
    use telecl_proto::{ClResult, check, ensure};
    let _: fn(bool, i32) -> ClResult = ensure;
    let _: fn(i32) -> ClResult = check;
}

fn answers() {
    use telecl_proto::answers::{number, until_nul, version_in};
    let _: fn(Answer) -> ClResult<Bytes> = Answer::into_result;
    let _: fn(Vec<u32>, fn(u32) -> ClResult<Vec<u8>>) -> Answers = Answers::collect;
    let _: fn(&Answers, u32) -> ClResult<Bytes> = Answers::get;
    let _: fn(&mut Answers, u32, Bytes) = Answers::set;
    let _: fn(&Answers, u32) -> u64 = Answers::number;
    let _: fn(&Answers, u32) -> Vec<u64> = Answers::sizes;
    let _: fn(&Answers, &str) -> bool = Answers::has_extension;
    let _: fn(&mut Answers, Option<u64>) = Answers::limit_memory;
    let _: fn(&Answers, u32) -> String = Answers::text;
    let _: fn(&[u8]) -> u64 = number;
    let _: fn(&[u8]) -> &[u8] = until_nul;
    let _: fn(&str) -> (u32, u32) = version_in;
}

fn batch() {
    use telecl_proto::batch::{Batch, BatchError};
    let _ = |it: Batch<Notice>| -> u64 { it.sequence };
    let _ = |it: Batch<Notice>| -> u64 { it.acknowledged };
    let _ = |it: Batch<Notice>| -> Vec<Notice> { it.items };
    let _ = |(BatchError::Malformed(..) | BatchError::TooMuch): BatchError| ();
    let _: fn(Bytes) -> Result<Batch<Notice>, BatchError> = Batch::<Notice>::decode;
}

fn checkup() {
    use telecl_proto::checkup::{Checkup, NO_LOADER, VENDORS, icd_files};
    let _: &str = VENDORS;
    let _: &str = NO_LOADER;
    let _: fn(&mut Checkup, &str, String) = Checkup::pass;
    let _: fn(&mut Checkup, &str, String) = Checkup::note;
    let _: fn(&mut Checkup, &str, String) = Checkup::fail;
    let _: fn(&mut Checkup, &str, Result<u8, String>) -> Option<u8> = Checkup::needs;
    let _: fn(&Checkup) -> ExitCode = Checkup::status;
    let _: fn() -> (PathBuf, Vec<(PathBuf, String)>) = icd_files;
}

fn extent() {
    use telecl_proto::extent::{Extent, Layout, Piece, range_within};
    let _ = |it: Piece| -> [usize; 3] { it.origin };
    let _ = |it: Piece| -> Extent { it.extent };
    let _: fn(usize, usize, usize) -> ClResult<Range<usize>> = range_within;
    let _: fn([usize; 3], usize) -> ClResult<Extent> = Extent::new;
    let _: fn(usize) -> ClResult<Extent> = Extent::linear;
    let _: fn(&Extent) -> [usize; 3] = Extent::region;
    let _: fn(&Extent) -> usize = Extent::element;
    let _: fn(&Extent) -> usize = Extent::row_bytes;
    let _: fn(&Extent) -> usize = Extent::bytes;
    let _: fn(Extent) -> Piece = Extent::whole;
    let _: fn(&Extent) -> bool = Extent::is_linear;
    let _: fn(&Extent, Range<usize>) -> ClResult<Piece> = Extent::slice;
    let _: fn(&Extent, usize) -> Option<Piece> = Extent::piece_at;
    let _: fn(Extent, usize, usize) -> ClResult<Layout> = Layout::new;
    let _: fn(Extent) -> Layout = Layout::packed;
    let _: fn(&Layout) -> Extent = Layout::extent;
    let _: fn(&Layout) -> usize = Layout::row_pitch;
    let _: fn(&Layout) -> usize = Layout::slice_pitch;
    let _: fn(&Layout) -> usize = Layout::span;
    let _: fn(&Layout) -> bool = Layout::is_contiguous;
    let _: fn(&Layout, [usize; 3]) -> ClResult<usize> = Layout::offset_of;
    let _: fn(&'static Layout, Piece) -> _ = Layout::runs;
    let _: fn(&Layout, usize, &Layout, usize) -> bool = Layout::overlaps;
}

fn v1() {
    let _: &[u8] = telecl_proto::v1::DESCRIPTORS;
    let _: fn() -> Id = Id::mint;
    let _: fn() -> Id = Id::random;
}

fn invite() {
    use telecl_proto::invite::{BadAddress, HostPort, Invite, InviteError, SCHEME};
    let _: BadAddress = BadAddress;
    let _: &str = SCHEME;
    let _ = |it: Invite| -> HostPort { it.address };
    let _ = |it: Invite| -> [u8; 32] { it.pin };
    let _ = |it: Invite| -> Credential { it.credential };
    let _ = |(InviteError::Damaged | InviteError::Newer | InviteError::Address(..)): InviteError| ();
    let _: fn(&Invite) -> String = Invite::to_url;
    let _: fn(&Credential) -> String = Credential::to_token;
    let _: fn(&str) -> Option<Credential> = Credential::from_token;
    let _: fn(&'static HostPort) -> &'static str = HostPort::as_str;
    let _: fn(&'static HostPort) -> Option<&'static str> = HostPort::service;
    let _: fn(&'static HostPort) -> &'static str = HostPort::host;
}

fn limits() {
    use telecl_proto::limits::{
        CHUNK_BYTES, HEARTBEAT, INCLUDED_FILES, INLINE_BYTES, LANES, MESSAGE_BYTES, PAYLOAD_BYTES, SILENCE,
        SLAB_ALIGNMENT, SLOTS, STALL, WAIT_LIST, WINDOW_COUNT, cores, useful_lanes,
    };
    let _: usize = INLINE_BYTES;
    let _: usize = CHUNK_BYTES;
    let _: usize = SLOTS;
    let _: usize = WINDOW_COUNT;
    let _: usize = LANES;
    let _: usize = PAYLOAD_BYTES;
    let _: usize = MESSAGE_BYTES;
    let _: usize = INCLUDED_FILES;
    let _: usize = SLAB_ALIGNMENT;
    let _: Duration = HEARTBEAT;
    let _: Duration = STALL;
    let _: usize = WAIT_LIST;
    let _: Duration = SILENCE;
    let _: fn() -> usize = useful_lanes;
    let _: fn() -> usize = cores;
}

fn link() {
    use telecl_proto::link::{Bell, Io, Kind, Link, Socket, Stream, TLS_BUFFER_BYTES, accept, connect};
    let _: usize = TLS_BUFFER_BYTES;
    let _: fn(&'static Link) -> &'static Arc<Socket> = Link::socket;
    let _: fn(&Link, Bytes) -> io::Result<()> = Link::send;
    let _: fn(&Link) -> io::Result<()> = Link::flush;
    let _: fn(&Link, &mut Vec<Bytes>) -> io::Result<()> = Link::receive;
    let _: fn(&Link) -> bool = Link::is_shared;
    let _: fn(&Link) -> bool = Link::is_write_blocked;
    let _: fn(&Link, bool, Option<&Bell>, Option<Duration>) -> bool = Link::wait;
    let _: fn(&Link, bool) -> bool = Link::attend;
    let _: fn(&Link) = Link::note_woken;
    let _: fn() -> io::Result<Bell> = Bell::new;
    let _: fn(&Bell) = Bell::ring;
    let _: fn(&Bell, Option<Duration>) = Bell::wait;
    let _: fn(&Bell) = Bell::clear;
    let _ = |(Kind::Commands | Kind::Lane(..)): Kind| ();
    let _: fn(Arc<Socket>, Box<dyn Io>, Kind, &str, Instant) -> io::Result<Link> = connect;
    let _: fn(Arc<Socket>, Box<dyn Io>, fn(&[u8]) -> bool, deadline: Instant) -> io::Result<(Kind, Link)> =
        accept;
    let _: fn(OwnedFd) -> Arc<Socket> = Socket::new;
    let _: fn(&Arc<Socket>) -> Stream = Socket::stream;
    let _: fn(&Socket) -> u64 = Socket::reads;
    let _: fn(&Socket) -> bool = Socket::has_input;
    let _: fn(&Socket) -> bool = Socket::has_hung_up;
    let _: fn(&Socket, Duration) -> Option<u8> = Socket::peek;
    let _: fn(&Socket) = Socket::shut_down;
    let _: fn(&Socket, bool, Option<&Bell>, Option<Duration>) -> bool = Socket::wait;
    let _: fn(&Socket, Instant, std::future::Ready<io::Result<u8>>) -> io::Result<u8> = Socket::block_on;
}

fn link_descriptor() {
    use telecl_proto::link::descriptor::{receive, send};
    let _: fn(UnixStream, &[u8], Option<BorrowedFd<'_>>) -> io::Result<()> = send;
    let _: fn(UnixStream, &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> = receive;
}

fn link_frame() {
    use telecl_proto::link::frame::{Deframer, begin, end};
    let _: fn(&mut BytesMut) = begin;
    let _: fn(&mut BytesMut) -> Bytes = end;
    let _: fn(usize) -> Deframer = Deframer::new;
    let _: fn(&mut Deframer, Bytes) = Deframer::feed;
    let _: fn(&mut Deframer) -> io::Result<Option<Bytes>> = Deframer::next_message;
}

fn link_lane() {
    use telecl_proto::link::lane::{Bells, run};
    let _: fn(&mut Encoder, &Chunk, usize, fn(&mut BytesMut)) -> Bytes = Encoder::chunk;
    let _: fn(&Bells, usize) = Bells::ring;
    let _: fn(&Link, &Bells, &Idle, Option<Duration>) -> io::Result<std::convert::Infallible> = run;
}

fn link_share() {
    use telecl_proto::link::share::{GREETING, accept, connect};
    let _: &[u8] = GREETING;
    let _: fn(UnixStream, &str, Duration) -> io::Result<(Link, Arc<Arena>)> = connect;
    let _: fn(UnixStream, &Arc<Arena>, fn(&[u8]) -> bool, patience: Duration) -> io::Result<Link> = accept;
}

fn link_spin() {
    use telecl_proto::link::spin::take_turn;
    let _: fn() -> bool = take_turn;
}

fn manual() {
    use telecl_proto::manual::write;
    let _: fn(Command, &Path) -> io::Result<()> = write;
}

fn mirror() {
    use telecl_proto::mirror::{Digests, Owner, PAGE, Sieve, Twin, Watch};
    let _: usize = PAGE;
    let _: fn(SlabKind) -> bool = SlabKind::is_twinned;
    let _: fn(SlabKind) -> bool = SlabKind::is_unified;
    let _: fn(SlabKind) -> u32 = SlabKind::bit;
    let _: fn(usize, Option<Watch>) -> Arc<Digests> = Digests::new;
    let _: fn(&Digests) -> bool = Digests::is_watched;
    let _: fn(&Digests) -> bool = Digests::has_mostly_changed;
    let _: fn(&Digests, usize, &[u8]) = Digests::record;
    let _: fn(&Digests, Range<usize>) = Digests::forget;
    let _: fn(Arc<Digests>, Range<usize>) -> Sieve = Sieve::new;
    let _: fn(&'static Sieve) -> &'static [Range<usize>] = Sieve::suspects;
    let _: fn(&Sieve, usize) -> Option<Range<usize>> = Sieve::piece_from;
    let _: fn(&Sieve, usize, &[u8]) -> Runs = Sieve::changes;
    let _: fn(&Sieve) = Sieve::commit;
    let _: fn(&Sieve) = Sieve::acquit;
    let _: unsafe fn(Range<usize>, Owner, Option<Watch>) -> io::Result<Arc<Twin>> = Twin::new;
    let _: fn(&Twin, Range<usize>) -> Range<usize> = Twin::look;
    let _: fn(&Twin, &mut Range<usize>, fn(usize, Vec<u8>) -> u8) -> Option<u8> = Twin::next_patch;
    let _: fn(&Twin, usize, &[u8]) -> ClResult = Twin::apply;
    let _: fn() -> bool = Watch::is_possible;
    let _: fn(Range<usize>, Owner) -> Option<Watch> = Watch::new;
}

fn mirror_runs() {
    use telecl_proto::mirror::runs::{Runs, bytes, decode, encode, push};
    let _: fn(&mut Runs, Range<usize>) = push;
    let _: fn(&[Range<usize>]) -> usize = bytes;
    let _: fn(&[Range<usize>]) -> Vec<u64> = encode;
    let _: fn(&[u64], usize, usize, usize) -> ClResult<Runs> = decode;
}

fn placement() {
    use telecl_proto::placement::{
        Applicant, Board, Chooser, LEASE_TIME, Limits, MOST_ASKED, Refusal, SAMPLE, Step, narrow,
    };
    let _: Duration = LEASE_TIME;
    let _: fn(&DeviceLoad) -> u64 = DeviceLoad::score;
    let _: fn(&mut Vec<PlatformDescription>, fn(Id) -> bool) = narrow;
    let _ = |it: Limits| -> usize { it.sessions };
    let _ = |it: Limits| -> usize { it.device_sessions };
    let _ = |it: Applicant<u8>| -> u8 { it.who };
    let _ = |it: Applicant<u8>| -> usize { it.quota };
    let _ = |it: Applicant<u8>| -> Option<Id> { it.lease };
    let _ = |it: Board<u8>| -> bool { it.is_draining };
    let _ =
        |(Refusal::Draining | Refusal::ServerFull | Refusal::OverQuota | Refusal::DeviceFull): Refusal| ();
    let _: fn(Limits) -> Board<u8> = Board::<u8>::new;
    let _: fn(&mut Board<u8>, Instant) = Board::<u8>::expire;
    let _: fn(&mut Board<u8>, &u8, bool, Instant) = Board::<u8>::note_start;
    let _: fn(&Board<u8>) -> usize = Board::<u8>::holders;
    let _: fn(&Board<u8>) -> usize = Board::<u8>::waiters;
    let _: fn(&Board<u8>, &Applicant<u8>) -> usize = Board::<u8>::ahead_of;
    let _: fn(&'static Board<u8>, Id) -> &'static [Id] = Board::<u8>::devices_of;
    let _: fn(&Board<u8>, &mut [DeviceLoad]) = Board::<u8>::count;
    let _: fn(&Board<u8>, &Applicant<u8>, &mut [DeviceLoad]) = Board::<u8>::describe;
    let _: fn(&mut Board<u8>, &Applicant<u8>, &Take, &[DeviceLoad], Instant) -> bool = Board::<u8>::take;
    let _: fn(&mut Board<u8>, &Applicant<u8>, Wait, Instant) = Board::<u8>::wait;
    let _: fn(&mut Board<u8>, &Applicant<u8>) = Board::<u8>::release;
    let _: fn(&mut Board<u8>, Applicant<u8>, Id) -> Result<(), Refusal> = Board::<u8>::open;
    let _: fn(&mut Board<u8>, Id, &[Id]) -> Result<(), Refusal> = Board::<u8>::claim;
    let _: fn(&mut Board<u8>, Id, Id) -> bool = Board::<u8>::hand_over;
    let _: fn(&mut Board<u8>, Id) = Board::<u8>::close;
    let _: usize = SAMPLE;
    let _: usize = MOST_ASKED;
    let _ = |(Step::Ask(..) | Step::Take(..) | Step::Done | Step::Short): Step| ();
    let _: fn(usize, usize, u64) -> Chooser = Chooser::new;
    let _: fn(usize, Vec<usize>) -> Chooser = Chooser::among;
    let _: fn(&mut Chooser) -> Step = Chooser::step;
    let _: fn(&mut Chooser, usize, Vec<DeviceLoad>) = Chooser::hear;
    let _: fn(&mut Chooser, usize, Option<Vec<Id>>, Vec<DeviceLoad>) = Chooser::settle;
    let _: fn(&Chooser) -> bool = Chooser::has_enough;
    let _: fn(&Chooser) -> bool = Chooser::has_asked_all;
    let _: fn(&mut Chooser, usize) = Chooser::want_only;
    let _: fn(&mut Chooser) -> Vec<usize> = Chooser::give_up;
    let _: fn(&'static Chooser) -> &'static BTreeMap<usize, Vec<Id>> = Chooser::taken;
}

fn queries() {
    use telecl_proto::queries::{
        ARGUMENT, BUILD, CONTEXT_SHOW_DIAGNOSTICS_INTEL, DEVICE_ADDRESS, IMAGE, KERNEL, PROGRAM, QUEUE,
        STRING_LISTS, UNIFIED_MEMORY, UNIFIED_MEMORY_CAPABILITIES, WORK_GROUP, device, is_forwarded,
        platform,
    };
    let _: [u32; 2] = STRING_LISTS;
    let _: i64 = CONTEXT_SHOW_DIAGNOSTICS_INTEL;
    let _: &str = DEVICE_ADDRESS;
    let _: &str = UNIFIED_MEMORY;
    let _: [u32; 5] = UNIFIED_MEMORY_CAPABILITIES;
    let _: [u32; 2] = QUEUE;
    let _: [u32; 9] = IMAGE;
    let _: [u32; 4] = PROGRAM;
    let _: [u32; 4] = BUILD;
    let _: [u32; 3] = KERNEL;
    let _: [u32; 5] = ARGUMENT;
    let _: [u32; 5] = WORK_GROUP;
    let _: fn() -> _ = platform;
    let _: fn() -> _ = device;
    let _: fn(&str) -> bool = is_forwarded;
}

fn route() {
    use telecl_proto::route::{
        CLIENT_ROOT, COMMANDS_PATH, FRONT_NAME, INSIDE_SERVER, LANE_HEADER, LANE_PATH, PREAMBLE_BYTES,
        PREAMBLE_PREFIX, SECRET_BYTES, fingerprint, from_preamble, from_server_name, preamble, server_name,
    };
    let _: &str = FRONT_NAME;
    let _: &str = PREAMBLE_PREFIX;
    let _: usize = PREAMBLE_BYTES;
    let _: &str = INSIDE_SERVER;
    let _: &str = CLIENT_ROOT;
    let _: usize = SECRET_BYTES;
    let _: &str = LANE_HEADER;
    let _: &str = COMMANDS_PATH;
    let _: &str = LANE_PATH;
    let _: fn(&[u8]) -> [u8; 32] = fingerprint;
    let _: fn(Id) -> String = server_name;
    let _: fn(&str) -> Option<Id> = from_server_name;
    let _: fn(Id) -> String = preamble;
    let _: fn(&[u8]) -> Option<Id> = from_preamble;
}

fn sequence() {
    use telecl_proto::sequence::{SequenceError, Sequencer};
    let _ = |(SequenceError::Gap { .. } | SequenceError::NeverSent(..)): SequenceError| ();
    let _: fn(&mut Sequencer, &Notice) -> usize = Sequencer::push;
    let _: fn(&Sequencer) -> usize = Sequencer::open_bytes;
    let _: fn(&Sequencer) -> usize = Sequencer::kept_bytes;
    let _: fn(&'static Sequencer) -> _ = Sequencer::kept;
    let _: fn(&Sequencer) -> bool = Sequencer::owes_acknowledgement;
    let _: fn(&mut Sequencer) -> Bytes = Sequencer::seal;
    let _: fn(&mut Sequencer, u64, u64, usize) -> Result<bool, SequenceError> = Sequencer::receive;
}

fn settings() {
    use telecl_proto::settings::{
        Error, File, Sources, as_variables, explain, misspelt_variables, time, unwrapped, user_folder,
    };
    let _ = |it: Sources<'static>| -> Option<&'static ArgMatches> { it.flags };
    let _ = |it: Sources<'static>| -> Option<&'static str> { it.prefix };
    let _ = |it: Sources<'static>| -> Vec<File> { it.files };
    let _: fn(&Sources<'static>) -> Result<Flags, Error> = Sources::resolve::<Flags>;
    let _: fn(&str) -> &str = unwrapped;
    let _: fn(&str, &ArgMatches) -> Vec<(String, OsString)> = as_variables::<Flags>;
    let _: fn(&str) -> Vec<String> = misspelt_variables::<Flags>;
    let _: fn(&str, Command) -> Command = explain::<Flags>;
    let _: fn(&str) -> Result<Duration, String> = time;
    let _: fn(&str, &str) -> Option<PathBuf> = user_folder;
    let _: fn(&Path) -> Result<File, Error> = File::read;
    let _: fn(&Path, &[u8]) -> Result<File, Error> = File::new;
    let _: fn(&mut File, &'static str, &str) -> Result<Vec<(String, File)>, Error> = File::take_sections;
}

fn shared() {
    use telecl_proto::shared::{Arena, Flow, WINDOWS};
    let _: Range<usize> = WINDOWS;
    let _ = |(Flow::ToServer | Flow::ToClient): Flow| ();
    let _: fn() -> io::Result<Arc<Arena>> = Arena::create;
    let _: fn(OwnedFd) -> io::Result<Arc<Arena>> = Arena::open;
    let _: fn(&Arena, Flow) -> usize = Arena::pool;
    let _: fn(&Arena, &Range<usize>) = Arena::discard;
}

fn slots() {
    use telecl_proto::slots::{Seen, Sent};
    let _: fn(&mut Sent<u8>, usize, &mut Chunk, fn(&Chunk) -> u8) = Sent::<u8>::add;
    let _: fn(&mut Sent<u8>, usize, Option<u64>) -> Option<u8> = Sent::<u8>::release;
    let _: fn(&mut Sent<u8>) = Sent::<u8>::repeat_all;
    let _: fn(&'static mut Sent<u8>) -> Option<&'static u8> = Sent::<u8>::next_repeat;
    let _: fn(&mut Seen, &Chunk) -> io::Result<bool> = Seen::is_new;
}

fn text() {
    use telecl_proto::text::{nearest, printable, slip_for, table};
    let _: fn(String) -> String = printable;
    let _: fn(&str, Vec<&'static str>) -> Option<&'static str> = nearest;
    let _: fn(&str, Vec<&'static str>) -> Option<&'static str> = slip_for;
    let _: fn([&str; 1], std::iter::Empty<[String; 1]>) -> String = table;
}

fn version() {
    use telecl_proto::version::{Mismatch, SPOKEN, negotiate};
    let _: Versions = SPOKEN;
    let _ = |(Mismatch::OldClient { .. } | Mismatch::OldServer { .. }): Mismatch| ();
    let _: fn(Versions, Versions) -> Result<u32, Mismatch> = negotiate;
}
