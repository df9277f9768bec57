//! Contexts.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;
use telecl_proto::v1::{ContextMessage, CreateContext};

use super::mailbox::Mail;
use super::session_objects::SessionObjects;
use crate::driver::{Context, Listener, release};
use crate::worker::engine::Outcome;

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
    let (mailbox, context) = (objects.mailbox.clone(), command.id);
    let listener: Listener = Box::new(move |text, private_info| {
        if !MUTED.get() {
            let message = ContextMessage {
                context,
                text: Bytes::copy_from_slice(text),
                private_info: Bytes::copy_from_slice(private_info),
            };
            mailbox.post(Mail::ContextMessage(message));
        }
    });
    let devices = objects.registry.get_all(&command.devices)?;
    objects.account.claim(&devices)?;
    let (listener, released) = (command.wants_messages.then_some(listener), objects.context_released.clone());
    let context = Context::new(devices, &command.properties, listener, released)?;
    if !context.has_only_cpus() {
        release::start_deferring();
    }
    objects.registry.insert(command.id, Arc::new(context)).map(|()| None)
}
