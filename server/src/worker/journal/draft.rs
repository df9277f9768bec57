//! What the journal notes of a command before its handler takes it.

use opencl_sys::CL_MEM_READ_ONLY;
use telecl_proto::v1::build_program::Step;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::predicted::Command;
use telecl_proto::v1::{CreateBuffer, Id};

use super::record::{Change, Role};

pub enum Draft {
    /// A buffer that lies in no other object, without its contents.
    Buffer(CreateBuffer),
    Other(Box<Entry>),
}

/// What a record is made from.
pub struct Entry {
    pub(super) body: Body,
    pub(super) makes: Vec<Id>,
    /// The other objects that it names.
    pub(super) names: Vec<Id>,
    pub(super) role: Role,
}

impl Draft {
    /// `None` for a command that leaves nothing that another worker would need.
    pub fn of(body: &Body) -> Option<Self> {
        match body {
            Body::CreateBuffer(it) if !it.with_address && it.svm_address == 0 => {
                Some(Self::Buffer(CreateBuffer { contents: Default::default(), ..*it }))
            }
            _ => Entry::of(body).map(|entry| Self::Other(entry.into())),
        }
    }
}

impl Entry {
    pub(super) fn of_buffer(command: CreateBuffer) -> Option<Self> {
        Self::of(&Body::CreateBuffer(command))
    }

    fn of(body: &Body) -> Option<Self> {
        let access = |flags: u64| if flags & CL_MEM_READ_ONLY != 0 { Role::ReadOnly } else { Role::Plain };
        let draft = |makes: &[Id], names: &[Option<Id>], more: &[Id], role| {
            let names = names.iter().flatten().chain(more).copied().collect();
            let body = match body {
                // A snapshot has the present contents.
                Body::CreateBuffer(it) => {
                    Body::CreateBuffer(CreateBuffer { contents: Default::default(), ..*it })
                }
                other => other.clone(),
            };
            Some(Self { body, makes: makes.into(), names, role })
        };
        match body {
            Body::PartitionDevice(it) if !it.ids.is_empty() => draft(&it.ids, &[it.device], &[], Role::Plain),
            Body::CreateContext(it) => draft(&[it.id?], &[], &it.devices, Role::Context),
            Body::CreateQueue(it) => draft(&[it.id?], &[it.context, it.device], &[], Role::Plain),
            Body::SetDefaultDeviceQueue(it) => {
                draft(&[], &[], &[], Role::Changes(it.queue?, Change::DefaultQueue))
            }
            Body::CreateBuffer(it) if it.with_address => {
                draft(&[it.id?], &[], &[], Role::Unmovable("a buffer with a fixed device address"))
            }
            Body::CreateBuffer(it) => draft(&[it.id?], &[it.context], &[], access(it.flags)),
            Body::CreateSubBuffer(it) => draft(&[it.id?], &[it.parent], &[], access(it.flags)),
            Body::CreateImage(it) => draft(&[it.id?], &[it.context, it.parent], &[], access(it.flags)),
            Body::CreatePipe(it) => draft(&[it.id?], &[], &[], Role::Unmovable("a pipe")),
            Body::CreateSampler(it) => draft(&[it.id?], &[it.context], &[], Role::Plain),
            Body::CreateAccelerator(it) => draft(&[it.id?], &[it.context], &[], Role::Plain),
            Body::CreateRecording(it) => draft(&[it.id?], &[], &[], Role::Plain),
            Body::CreateSlab(it) => draft(&[it.id?], &[it.context, it.device], &[], Role::Plain),
            Body::CreateProgram(it) => draft(&[it.id?], &[it.context], &it.devices, Role::Plain),
            Body::SetSpecializationConstant(it) => {
                draft(&[], &[], &[], Role::Changes(it.program?, Change::Constant(it.constant)))
            }
            Body::BuildProgram(it) => {
                let role = Role::Changes(it.program?, Change::Build(it.devices.clone()));
                match &it.step {
                    Some(Step::Link(link)) => draft(
                        &[it.program?],
                        &[link.context],
                        &[&link.inputs[..], &it.devices].concat(),
                        Role::Plain,
                    ),
                    Some(Step::Compile(compile)) => {
                        let headers: Vec<_> = compile.headers.iter().map(|header| header.program).collect();
                        draft(&[], &headers, &it.devices, role)
                    }
                    None => draft(&[], &[], &it.devices, role),
                }
            }
            Body::Predicted(it) => Self::of(&match it.command.clone()? {
                Command::CreateContext(command) => Body::CreateContext(command),
                Command::CreateProgram(command) => Body::CreateProgram(command),
                Command::BuildProgram(command) => Body::BuildProgram(command),
            }),
            _ => None,
        }
    }
}
