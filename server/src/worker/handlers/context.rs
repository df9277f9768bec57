//! Contexts.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;
use telecl_proto::ClResult;
use telecl_proto::v1::{ContextMessage, CreateContext, Id, Reply};

use super::mailbox::{Mail, Mailbox};
use super::session_objects::SessionObjects;
use crate::driver::{Context, Listener, release};
use crate::worker::engine::Outcome;
use crate::worker::objects::Registry;

thread_local! {
    static MUTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs calls that the program did not make, so that it does not hear the driver complain of them.
pub fn muted<T>(calls: impl FnOnce() -> T) -> T {
    MUTED.set(true);
    let result = calls();
    MUTED.set(false);
    result
}

pub fn create_context(objects: &mut SessionObjects, command: CreateContext) -> Outcome {
    let (id, create) = (command.id, creating(objects, command)?);
    objects.registry.insert(id, create()?).map(|()| None)
}

/// Makes a context on a thread of its own. NVIDIA's driver takes 0.2 s for one, in which other queues can go on.
pub fn start_context(objects: &mut SessionObjects, call: u64, command: CreateContext) -> ClResult {
    let (id, create) = (objects.registry.vacant(command.id)?, creating(objects, command)?);
    let conclude = move |registry: &mut Registry, created: ClResult<Arc<Context>>| {
        let code = created.and_then(|context| registry.insert(Some(id), context)).err().unwrap_or(0);
        Reply { call, code, value: None }
    };
    objects.compilers.run(None, move || match create() {
        Err(code) if release::could_help(code) => {
            Mail::LackedMemory(Box::new(move |registry| conclude(registry, create())))
        }
        created => Mail::CompilerFinished(Box::new(move |registry| conclude(registry, created))),
    })
}

/// Claims the devices, and returns the work that is left to the driver.
fn creating(
    objects: &mut SessionObjects,
    command: CreateContext,
) -> ClResult<impl Fn() -> ClResult<Arc<Context>> + Send + use<>> {
    let devices = objects.registry.get_all(&command.devices)?;
    objects.account.claim(&devices)?;
    let (mailbox, released) = (objects.mailbox.clone(), objects.context_released.clone());
    Ok(move || {
        let listener = command.wants_messages.then(|| listener(mailbox.clone(), command.id));
        let context = Context::new(devices.clone(), &command.properties, listener, released.clone())?;
        if !context.has_only_cpus() {
            release::start_deferring();
        }
        Ok(Arc::new(context))
    })
}

fn listener(mailbox: Mailbox, context: Option<Id>) -> Listener {
    Box::new(move |text, private_info| {
        if !MUTED.get() {
            let message = ContextMessage {
                context,
                text: Bytes::copy_from_slice(text),
                private_info: Bytes::copy_from_slice(private_info),
            };
            mailbox.post(Mail::ContextMessage(message));
        }
    })
}
