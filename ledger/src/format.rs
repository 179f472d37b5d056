//! The layout of both files: native 64-bit words, with zero as every word's first value.
//!
//! A spare word may gain a meaning within a version if zero keeps the old behaviour. The types are
//! generic so that one layout serves atomics in a mapping, plain copies and the model checker.

use core::{fmt, mem::offset_of};

use crate::{ESTIMATED_CONTEXT_BYTES, MAX_GPUS, MAX_PROCESSES};

pub(crate) const VERSION: u64 = 1;
pub(crate) const LIMITS_MAGIC: u64 = u64::from_ne_bytes(*b"GQLIMITS");
pub(crate) const LEDGER_MAGIC: u64 = u64::from_ne_bytes(*b"GQLEDGER");
pub(crate) const LIMITS_NAME: &str = "limits";
pub(crate) const LEDGER_NAME: &str = "ledger";

/// Count, and refuse nothing.
pub(crate) const REPORT_ONLY: u64 = 1;
/// The limits name no GPUs: each goes to the first GPU that asks, as the ledger records.
pub(crate) const ANY_GPU: u64 = 2;

/// A limiter that charges uncounted memory, and asks the agent to reclaim, has joined the ledger.
pub(crate) const RECLAIMS: u64 = 1;

/// The slot is an open file's, in which one process has made and closed buffers.
pub(crate) const FILE_OF_ONE: u64 = 1;
/// The same, where several have.
pub(crate) const FILE_OF_SEVERAL: u64 = 2;

pub(crate) const IDENTITY_BYTES: usize = 64;
/// A GPU's name in ASCII, padded with zeros.
pub(crate) type Identity<W> = [W; IDENTITY_BYTES / 8];

#[repr(C)]
#[cfg_attr(feature = "host", derive(zerocopy::FromBytes))]
pub(crate) struct Limits<W> {
    pub magic: W,
    pub version: W,
    pub flags: W,
    pub gpu_count: W,
    spare: [W; 28],
    pub gpus: [GpuLimit<W>; MAX_GPUS],
}

#[repr(C)]
#[cfg_attr(feature = "host", derive(zerocopy::FromBytes))]
pub(crate) struct GpuLimit<W> {
    pub identity: Identity<W>,
    pub grant: W,
    /// The measured bytes of one context, plus one. Zero until there is a measurement.
    pub measured_context: W,
    /// How far the agent may raise the grant when asked. Zero where it lends nothing.
    pub limit: W,
    /// An [`Uncounted`].
    pub uncounted: W,
    /// What the agent could take back from neighbours, if the GPU ran out.
    pub reclaimable: W,
    /// `measured_context`, as an agent that knows of `uncounted` last left it.
    pub context_beside_uncounted: W,
    spare: [W; 2],
}

#[repr(C)]
#[cfg_attr(feature = "host", derive(zerocopy::FromBytes))]
pub(crate) struct Ledger<W> {
    pub header: Header<W>,
    pub processes: [Process<W>; MAX_PROCESSES],
    pub holdings: [[Holding<W>; MAX_PROCESSES]; MAX_GPUS],
}

#[repr(C)]
#[cfg_attr(feature = "host", derive(zerocopy::FromBytes))]
pub(crate) struct Header<W> {
    pub magic: W,
    pub version: W,
    /// One more than the highest slot that any process has had.
    pub slots_used: W,
    pub peak: W,
    pub denials: W,
    pub denied_bytes: W,
    pub denied_limit: W,
    /// Whether the last denial was of a context.
    pub denied_context: W,
    pub features: W,
    spare: [W; 119],
    pub gpus: [GpuHeader<W>; MAX_GPUS],
}

#[repr(C)]
#[cfg_attr(feature = "host", derive(zerocopy::FromBytes))]
pub(crate) struct GpuHeader<W> {
    /// The latest reservation. Every reservation writes it, so it has a cache line to itself.
    pub head: W,
    spare_beside_head: [W; 7],
    pub peak: W,
    /// Under [`ANY_GPU`]: a hash of `identity`, which one compare-and-swap can claim.
    pub key: W,
    /// The limiter's estimate of one context's bytes. Zero where it has made none.
    pub estimated_context: W,
    spare: [W; 5],
    pub identity: Identity<W>,
}

/// What one slot stands for, and what it holds in host memory.
#[repr(C)]
#[cfg_attr(feature = "host", derive(zerocopy::FromBytes))]
pub(crate) struct Process<W> {
    pub pinned: Tally<W>,
    pub allocations: W,
    pub deallocations: W,
    /// Zero for a process, or else [`FILE_OF_ONE`] or [`FILE_OF_SEVERAL`].
    pub role: W,
    spare: [W; 3],
}

/// What one slot holds on one GPU.
#[repr(C)]
#[cfg_attr(feature = "host", derive(zerocopy::FromBytes))]
#[derive(Default)]
pub(crate) struct Holding<W> {
    pub bytes: Tally<W>,
    pub contexts: Tally<W>,
    pub allocations: W,
    pub deallocations: W,
    /// The part of `bytes` that is managed memory. Only a live slot's is read, so it is never reaped.
    pub managed: Tally<W>,
}

/// An amount, as the difference of two running totals that only ever move forward.
#[repr(C)]
#[cfg_attr(feature = "host", derive(zerocopy::FromBytes))]
#[derive(Default)]
pub(crate) struct Tally<W> {
    /// First, so that a copy made in address order never sees more returned than taken.
    pub returned: W,
    pub taken: W,
}

const _: () = {
    assert!(size_of::<Limits<u64>>() == 2304 && offset_of!(Limits<u64>, gpus) == 256);
    assert!(size_of::<Header<u64>>() == 4096 && offset_of!(Header<u64>, gpus) == 1024);
    assert!(size_of::<Process<u64>>() == 64 && size_of::<Holding<u64>>() == 64);
    assert!(size_of::<Ledger<u64>>() == 1_118_208);
};

/// Why a limits file or a ledger cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// There is no such file.
    Missing,
    /// It is not a plain file, is too short, or does not start as it should.
    Damaged,
    /// A later release wrote it, in a format that this one does not know.
    Newer,
    /// Every slot of the ledger is taken.
    Full,
    /// A system call failed with this `errno`.
    System(i32),
}

impl Fault {
    /// The words that follow the file's name in a message.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Missing => "is missing",
            Self::Damaged => "is damaged",
            Self::Newer => "is from a newer release of gpuquota",
            Self::Full => "has no room for another process",
            Self::System(libc::EACCES | libc::EPERM) => "cannot be opened: permission denied",
            Self::System(libc::ENOSPC) => "cannot be written: its disk is full",
            Self::System(libc::EROFS) => "is mounted read-only",
            Self::System(libc::EMFILE | libc::ENFILE) => "cannot be opened: too many open files",
            Self::System(_) => "cannot be opened, mapped or locked",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.describe())?;
        match self {
            Self::System(errno) => write!(f, " (os error {errno})"),
            _ => Ok(()),
        }
    }
}

pub(crate) fn check_start(expected_magic: u64, magic: u64, version: u64) -> Result<(), Fault> {
    match version {
        _ if magic != expected_magic => Err(Fault::Damaged),
        0 => Err(Fault::Damaged),
        VERSION => Ok(()),
        _ => Err(Fault::Newer),
    }
}

/// A stored count, as a length that is safe to use whatever was stored.
#[inline]
pub(crate) fn bounded(count: u64, most: usize) -> usize {
    usize::try_from(count).map_or(most, |count| count.min(most))
}

#[inline]
pub(crate) fn context_bytes(measured_context: u64, estimated_context: u64) -> u64 {
    match (measured_context, estimated_context) {
        (0, 0) => ESTIMATED_CONTEXT_BYTES,
        (0, estimate) => estimate,
        (measured, _) => measured - 1,
    }
}

/// Memory that the driver holds for the container beyond its charges, as the agent measured it.
///
/// Contexts take such memory with them, so the figure lapses once as many have ended as had been made
/// when it was measured. One word has the numbers, so that they change together.
#[derive(Clone, Copy, Default)]
pub(crate) struct Uncounted(pub u64);

impl Uncounted {
    const MOST_MIB: u64 = (1 << 24) - 1;

    #[cfg(feature = "host")]
    pub(crate) fn new(bytes: u64, measured_at: u64, lapses_at: u64) -> Self {
        let mib = bytes.div_ceil(1 << 20).min(Self::MOST_MIB);
        Self(lapses_at << 32 | (measured_at & 0xff) << 24 | mib)
    }

    /// How many contexts had ended when it was measured, modulo 256.
    pub(crate) fn measured_at(self) -> u64 {
        self.0 >> 24 & 0xff
    }

    /// After a rollback, 0.2.0's agent folds the same memory into the contexts, and leaves `word`.
    #[inline]
    pub(crate) fn unless_folded(word: u64, measured_context: u64, context_beside: u64) -> Self {
        Self(if measured_context == context_beside { word } else { 0 })
    }

    #[inline]
    pub(crate) fn bytes(self, contexts_ended: u64) -> u64 {
        let contexts_left = self.0.wrapping_sub(contexts_ended << 32).cast_signed() >> 32;
        if contexts_left > 0 { (self.0 & Self::MOST_MIB) << 20 } else { 0 }
    }
}

pub(crate) fn encode_identity(name: &[u8]) -> Option<Identity<u64>> {
    if name.is_empty() || name.len() > IDENTITY_BYTES || !name.iter().all(u8::is_ascii_graphic) {
        return None;
    }
    let mut bytes = name.iter().copied();
    let mut word = || u64::from_ne_bytes(core::array::from_fn(|_| bytes.next().unwrap_or(0)));
    Some(core::array::from_fn(|_| word()))
}
