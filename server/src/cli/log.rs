//! The log of `telecld serve`.

use anyhow::{Context, Result};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::front::settings::{LogFormat, Options};

pub fn start(options: &Options) -> Result<()> {
    let filter = match (&options.log, std::env::var("TELECL_LOG")) {
        (Some(filter), _) => filter.clone(),
        (None, Ok(filter)) if !filter.is_empty() => filter.parse().context("TELECL_LOG")?,
        _ => Targets::new().with_default(LevelFilter::INFO),
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match options.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    Options::misspelt_variables().into_iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(())
}
