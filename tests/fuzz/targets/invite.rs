//! The reading of invites, addresses and the names of sessions.

#![no_main]

use telecl_proto::invite::Invite;
use telecl_proto::route;

const SEED: &str = "telecl://[::1]:7463/v1.AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA.CgFhEgFi";

libfuzzer_sys::fuzz_target!(init: telecl_fuzz::sow([SEED.into(), route::preamble(Default::default()).into()]), |input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    if let Ok(invite) = text.parse::<Invite>() {
        assert!(invite.to_url().parse::<Invite>().is_ok_and(|again| again == invite));
    }
    let _ = (route::from_preamble(input), route::from_server_name(&text), telecl_proto::answers::version_in(&text));
    assert!(!telecl_cli::text::printable(input).contains(char::is_control));
});
