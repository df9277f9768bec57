//! Decides whether a program has program-scope variables, whose values no call can read.
//!
//! A driver should report their size. But Intel's CPU runtime counts constants too, and PoCL 3.1 compiles variables
//! although it says that it has none. So the program's source and options have a say.

use opencl_sys::CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE;
use prost::Message;
use telecl_proto::v1::Command;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::create_program::Origin;

use crate::worker::journal::Record;
use crate::worker::programs::{Program, variables};

/// `records` are all that have gone into the program.
pub fn has_any<'a>(program: &Program, records: impl Iterator<Item = &'a Record>) -> bool {
    let (mut texts, mut is_all_source, mut is_later_edition) = (Vec::new(), true, false);
    for body in records.filter_map(|record| Command::decode(record.command.clone()).ok()?.body) {
        match body {
            Body::CreateProgram(creation) => match creation.origin {
                Some(Origin::Source(source)) => texts.push(source),
                _ => is_all_source = false,
            },
            Body::BuildProgram(build) => {
                let options = String::from_utf8_lossy(build.options.as_deref().unwrap_or_default());
                is_later_edition |=
                    options.split("-cl-std=").skip(1).any(|edition| !edition.starts_with("CL1"));
                texts.extend(build.includes.into_iter().flat_map(|it| it.files).map(|file| file.contents));
            }
            _ => {}
        }
    }
    let declares_any = || texts.iter().any(|text| variables::declares_any(&String::from_utf8_lossy(text)));
    if program.reports_variables() {
        !is_all_source || is_later_edition || declares_any()
    } else {
        is_later_edition
            && program.context.device().info.number(CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE) == 0
            && declares_any()
    }
}
