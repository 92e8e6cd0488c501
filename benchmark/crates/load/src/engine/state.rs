//! What the dispatcher, its lanes and their sessions share and pass to one another.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;

use brixbench_api::Api;
use brixbench_model::{Record, RequestPhase};
use tokio_util::sync::CancellationToken;

use super::addresses::Addresses;
use super::delayed_ack::DelayedAcks;
use crate::request::{Request, Template};
use crate::response::Texts;
use crate::server::Server;
use crate::session::{Asked, Recorded, Session};
use crate::{Control, clock};

/// How long before its time a request's making must begin.
pub const MAKING_NS: i64 = 5 * clock::MS;

/// What all requests of one class share.
pub struct Shared {
    pub target: Server,
    pub template: Template,
    pub keep_headers: Arc<[String]>,
    pub stall_timeout_ns: i64,
    pub request_timeout_ns: i64,
    pub quick_ack: bool,
    pub never_resends: bool,
    pub delayed_acks: DelayedAcks,
    pub client: u32,
    pub class: Option<String>,
    /// This client's share of `--max-concurrency`.
    pub cap: Option<u64>,
    pub control: Control,
    pub addresses: Addresses,
    /// It counts the requests that went out again because the server had closed their kept connection.
    pub resent: AtomicU64,
    /// It counts the measured requests that have begun, and those that have failed.
    pub begun: AtomicU64,
    pub failed: AtomicU64,
}

impl Shared {
    pub(super) fn count_start(&self, record: &Record, streams: bool) {
        self.control.count_start(record, streams);
        self.begun.fetch_add((record.phase == RequestPhase::Measured).into(), Relaxed);
    }

    pub(super) fn count_end(&self, record: &Record) {
        self.failed.fetch_add((record.phase == RequestPhase::Measured && record.has_failed()).into(), Relaxed);
        self.control.count_end(record);
    }
}

/// What the times of a plan mean.
#[derive(Clone, Copy)]
pub enum Pacing {
    /// Each arrival is due at its time.
    Timed,
    /// All wait from the start, and go as slots come free.
    AllAtOnce,
    /// One arrives whenever a slot is free, until this time.
    Until(i64),
}

/// How the warm-up, or the measured schedule, is sent.
#[derive(Clone, Copy)]
pub struct Phase {
    pub kind: RequestPhase,
    pub pacing: Pacing,
    /// No later turn of a session starts after this.
    pub cutoff_ns: Option<i64>,
}

impl Phase {
    pub const WARMUP: Self = Self { kind: RequestPhase::Warmup, pacing: Pacing::AllAtOnce, cutoff_ns: None };
}

/// A record whose times are still those of [`clock`].
pub struct Finished {
    pub record: Record,
    pub texts: Texts,
    /// A recorded body whose length the server did not tell.
    pub uncounted: Option<Recorded>,
    pub api: Api,
    pub asked: Asked,
}

/// A session that has a slot. A time that is `None` is the moment when the lane takes it up.
pub struct Admission {
    pub id: u64,
    pub scheduled_ns: Option<i64>,
    pub admitted_ns: Option<i64>,
    pub session: Session,
    /// The request of [`Session::opening`] is made ahead.
    pub opening: Option<Request>,
}

pub struct Freed {
    pub lane: usize,
    pub at_ns: i64,
}

/// A lane during one phase.
pub struct LaneRun<'a> {
    pub index: usize,
    pub shared: &'a Shared,
    pub phase: Phase,
    pub finished: Sender<Finished>,
    pub free: Option<Sender<Freed>>,
    pub stop: CancellationToken,
}
