//! What `telecl`, `telecld` and the client library share in dealing with people: settings, manual pages, the
//! report of the `doctor` commands, and text that is safe to print. It knows nothing of the protocol.

pub mod checkup;
pub mod manual;
pub mod settings;
pub mod sys;
pub mod text;
