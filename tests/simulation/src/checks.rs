//! What the program must see, by a model that runs its commands one after another in host memory.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use opencl_sys::CL_COMPLETE;

use crate::device::{self, LAUNCH_BYTES};
use crate::program::{BUFFERS, Operation, Program};

pub struct Checks<'a> {
    program: &'a Program,
    /// Each buffer and host area, as it must be at the end.
    memory: Vec<Vec<u8>>,
    /// The bytes that each read must give.
    reads: HashMap<usize, Vec<u8>>,
    /// The commands whose ends the client is waiting to hear of.
    unfinished: Vec<bool>,
}

impl<'a> Checks<'a> {
    /// `memory` is how each buffer and host area begins.
    pub fn new(program: &'a Program, mut memory: Vec<Vec<u8>>) -> Self {
        let mut reads = HashMap::new();
        for (index, command) in program.commands.iter().enumerate().filter(|(_, command)| !command.fails) {
            match &command.operation {
                Operation::Transfer { from, to } => {
                    let bytes = memory[from.memory][from.range.clone()].to_vec();
                    memory[to.memory][to.range.clone()].copy_from_slice(&bytes);
                    reads.extend((to.memory >= BUFFERS).then_some((index, bytes)));
                }
                Operation::Fill { to, pattern } => memory[to.memory][to.range.clone()].fill(*pattern),
                &Operation::Launch { target, source } => {
                    let result = device::apply(index as u64, &memory[target], &memory[source]);
                    memory[target][..LAUNCH_BYTES].copy_from_slice(&result);
                }
                Operation::Marker { .. } | Operation::Finish | Operation::UserEvent => {}
            }
        }
        Self { program, memory, reads, unfinished: vec![false; program.commands.len()] }
    }

    pub fn note_tracked(&mut self, index: usize) {
        self.unfinished[index] = true;
    }

    pub fn is_unfinished(&self, index: usize) -> bool {
        self.unfinished[index]
    }

    fn launches(&self) -> impl Iterator<Item = usize> {
        let commands = self.program.commands.iter().enumerate();
        commands
            .filter(|(_, it)| !it.fails && matches!(it.operation, Operation::Launch { .. }))
            .map(|(index, _)| index)
    }

    /// Checks a command as the program sees it finish. `launched` is the device's log, and `read` a read's memory.
    pub fn finish(&mut self, index: usize, status: i32, launched: &[u64], read: Option<&[u8]>) -> Result<()> {
        let command = &self.program.commands[index];
        ensure!(std::mem::take(&mut self.unfinished[index]), "{index} has finished twice");
        ensure!((status != CL_COMPLETE) == command.fails, "{index} has finished with status {status}");
        if let Operation::UserEvent = command.operation {
            let is_behind =
                |&&launch: &&u64| self.program.commands[launch as usize].ancestors.contains(&index);
            let early = launched.iter().find(is_behind);
            ensure!(early.is_none(), "launch {early:?} has run before user event {index} was set");
        } else if !command.fails {
            let late = command.ancestors.iter().find(|&&earlier| self.unfinished[earlier]);
            ensure!(late.is_none(), "{index} has completed before {late:?}");
            let is_due = |launch: &usize| *launch == index || command.ancestors.contains(launch);
            let missing = self.launches().filter(is_due).find(|&launch| !launched.contains(&(launch as u64)));
            ensure!(missing.is_none(), "{index} has completed before launch {missing:?} has run");
            ensure!(
                read == self.reads.get(&index).map(Vec::as_slice),
                "read {index} has given the wrong bytes"
            );
        }
        Ok(())
    }

    /// Checks all that has happened, once the program has ended.
    pub fn end(&self, launched: &[u64], memory: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let unfinished = self.unfinished.iter().position(|&is_unfinished| is_unfinished);
        ensure!(unfinished.is_none(), "{unfinished:?} has never finished");
        let mut sorted: Vec<_> = launched.iter().map(|&tag| tag as usize).collect();
        sorted.sort_unstable();
        ensure!(self.launches().eq(sorted), "each launch must run once, and these ran: {launched:?}");
        for (place, &launch) in launched.iter().enumerate() {
            let ancestors = &self.program.commands[launch as usize].ancestors;
            let late = launched[place..].iter().find(|&&later| ancestors.contains(&(later as usize)));
            ensure!(late.is_none(), "launch {launch} has run before {late:?}");
        }
        let wrong = memory.zip(&self.memory).position(|(actual, expected)| actual != *expected);
        ensure!(wrong.is_none(), "memory {wrong:?} ends with the wrong bytes");
        Ok(())
    }
}
