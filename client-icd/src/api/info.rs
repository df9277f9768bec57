//! Values for `clGet*Info`, as the bytes that a program receives.

use std::sync::Arc;

use bytes::Bytes;
use telecl_proto::ClResult;

use crate::objects::Object;

pub type Info = ClResult<Bytes>;

/// A number that is given as it lies in memory.
pub trait Plain: Copy {
    fn append_to(self, bytes: &mut Vec<u8>);
}

macro_rules! plain {
    ($($type:ty)*) => {$(
        impl Plain for $type {
            fn append_to(self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_ne_bytes());
            }
        }
    )*};
}
plain!(u32 i32 u64 usize isize);

pub fn list<T: Plain>(values: impl IntoIterator<Item = T>) -> Info {
    let mut bytes = Vec::new();
    values.into_iter().for_each(|value| value.append_to(&mut bytes));
    Ok(bytes.into())
}

pub fn value(value: impl Plain) -> Info {
    list([value])
}

pub fn boolean(holds: bool) -> Info {
    value(u32::from(holds))
}

pub fn text(text: &[u8]) -> Info {
    Ok([text, &[0]].concat().into())
}

pub fn handle<T: Object>(object: &Arc<T>) -> Info {
    value(object.address())
}

pub fn handle_or_null<T: Object>(object: Option<&Arc<T>>) -> Info {
    value(object.map_or(0, |object| object.address()))
}

pub fn handles<T: Object>(objects: &[Arc<T>]) -> Info {
    list(objects.iter().map(|object| object.address()))
}

pub fn references<T: Object>(object: &T) -> Info {
    value(object.handle().references())
}
