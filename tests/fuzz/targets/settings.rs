//! The same bytes as a configuration file, a condition, a URL and a line of the deny list.

#![no_main]

use telecl::condition::Condition;
use telecl::settings::Settings;
use telecl::transport::{Credentials, Url};
use telecl_cli::settings::{File, Sources};

const SEEDS: [&str; 4] = [
    "version = 1\nservers = ['tcp://a:1']\nmatch = 'type=gpu,memory>=1GiB'\nwait = '1s'\nsync = 1\n[identities.a]\nb = 2",
    "label.zone!=a|b",
    "tls://_telecl._tcp.farm",
    "ann 1798226677",
];

libfuzzer_sys::fuzz_target!(init: telecl_fuzz::sow(SEEDS.map(Into::into)), |input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    let _ = (text.parse::<Condition>(), Url::parse(&text, &Credentials::default()), telecld::parse_denial(&text));
    if let Ok(mut file) = File::new("config.toml".as_ref(), input) {
        let sections = file.take_sections("identities", "quota").into_iter().flatten();
        for file in sections.map(|(_, section)| section).collect::<Vec<_>>().into_iter().chain([file]) {
            let resolved = Sources { files: vec![file], ..Sources::default() }.resolve::<Settings>();
            assert!(resolved.err().is_none_or(|error| !error.to_string().contains(char::is_control)));
        }
    }
});
