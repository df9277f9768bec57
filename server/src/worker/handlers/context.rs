//! Contexts.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;
use telecl_proto::v1::{ContextMessage, CreateContext, notice};

use super::{Handlers, Outcome};
use crate::driver::{Context, Listener};

thread_local! {
    static MUTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs calls that the program did not make, so that it does not hear the driver complain of them.
pub(super) fn unheard<T>(calls: impl FnOnce() -> T) -> T {
    MUTED.set(true);
    let result = calls();
    MUTED.set(false);
    result
}

impl Handlers {
    pub(super) fn create_context(&mut self, command: CreateContext) -> Outcome {
        let (mailbox, context) = (self.mailbox.clone(), command.id);
        let listener: Listener = Box::new(move |text, private_info| {
            if !MUTED.get() {
                let message = ContextMessage {
                    context,
                    text: Bytes::copy_from_slice(text),
                    private_info: Bytes::copy_from_slice(private_info),
                };
                mailbox.post(|this| this.notices.push(notice::Body::ContextMessage(message)));
            }
        });
        // An earlier context may have been released in this very batch, and each takes much of a GPU's memory.
        self.free_released_contexts();
        let devices = self.registry.get_all(&command.devices)?;
        self.account.claim(&devices)?;
        let context = Context::new(devices, &command.properties, command.wants_messages.then_some(listener))?;
        self.registry.insert(command.id, Arc::new(context)).map(|()| None)
    }
}
