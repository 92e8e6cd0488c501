//! Random numbers by address, so that any client can make any request without making those before it.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

/// What numbers are drawn for. Each purpose has its own sequence, so one option never shifts another's draws.
#[derive(Clone, Copy)]
pub enum Purpose {
    Arrivals,
    Order,
    Lengths,
    Adapter,
    Salt,
    Prefix,
    Words,
    Session,
    Sheet,
    Agents,
    Start,
    Class,
    Prompt,
    Probe,
    Images,
    HangUp,
    Copies,
}

/// A generator with a fixed algorithm, unlike rand's default ones.
pub fn rng(purpose: Purpose, address: &[u64]) -> Xoshiro256PlusPlus {
    let start = Xoshiro256PlusPlus::seed_from_u64(purpose as u64);
    address.iter().fold(start, |mut rng, part| Xoshiro256PlusPlus::seed_from_u64(rng.next_u64() ^ part))
}

/// One number for an address.
pub fn number(purpose: Purpose, address: &[u64]) -> u64 {
    rng(purpose, address).next_u64()
}
