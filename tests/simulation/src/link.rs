//! A connection that keeps its messages in order, as TCP does, but delays each, and can break or go silent.
//! Every connection has delays of its own, so messages overtake each other across lanes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fastrand::Rng;
use telecl_proto::link::frame;

#[derive(Clone, Copy, Debug, Hash)]
pub enum Side {
    Client,
    Worker,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Health {
    Up,
    /// It has been reset, and the client has yet to notice.
    Reset,
    /// It drops all that is sent, and nobody is told.
    Silent,
    /// The client has given it up, and will connect again.
    Down,
}

pub struct Connection {
    pub health: Health,
    longest_delay_micros: u64,
    /// By the side that will receive them, each with the time when it can.
    in_flight: [VecDeque<(Instant, Bytes)>; 2],
}

impl Connection {
    pub fn down() -> Self {
        Self { health: Health::Down, longest_delay_micros: 0, in_flight: Default::default() }
    }

    pub fn up(random: &mut Rng) -> Self {
        let longest_delay_micros = [0, 50, 1000, 20_000][random.usize(..4)];
        Self { health: Health::Up, longest_delay_micros, in_flight: Default::default() }
    }

    /// Returns how many messages are lost with it.
    pub fn fail(&mut self, health: Health) -> usize {
        self.health = health;
        self.in_flight.iter_mut().map(|messages| messages.drain(..).count()).sum()
    }

    pub fn send(&mut self, to: Side, frame: &Bytes, now: Instant, random: &mut Rng) {
        if self.health == Health::Up {
            let arrival = now + Duration::from_micros(random.u64(..=self.longest_delay_micros));
            self.in_flight[to as usize].push_back((arrival, frame::message(frame)));
        }
    }

    pub fn has_input(&self, side: Side, now: Instant) -> bool {
        self.in_flight[side as usize].front().is_some_and(|(arrival, _)| *arrival <= now)
    }

    pub fn receive(&mut self, side: Side) -> Option<Bytes> {
        self.in_flight[side as usize].pop_front().map(|(_, message)| message)
    }

    /// When the next message arrives that has not yet.
    pub fn next_arrival(&self, now: Instant) -> Option<Instant> {
        let first = self.in_flight.iter().filter_map(|messages| Some(messages.front()?.0));
        first.filter(|&arrival| arrival > now).min()
    }
}
