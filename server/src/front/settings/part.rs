//! The setting `device_memory`.

use std::str::FromStr;

use super::quota::size;

/// How much of each device's memory the server may give out.
#[derive(Clone, Copy)]
pub enum Part {
    Bytes(u64),
    Percent(f64),
}

impl FromStr for Part {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let part = match text.strip_suffix('%') {
            Some(number) => {
                number.trim().parse().ok().filter(|it| *it > 0.0 && *it <= 100.0).map(Self::Percent)
            }
            None => size(text).ok().map(Self::Bytes),
        };
        part.ok_or_else(|| format!("`{text}` is neither a size such as \"16GiB\" nor a part such as \"75%\""))
    }
}

impl Part {
    pub fn of(self, whole: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.min(whole),
            Self::Percent(percent) => (whole as f64 * percent / 100.0) as u64,
        }
    }
}
