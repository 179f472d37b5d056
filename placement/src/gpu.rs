//! One GPU's memory, and who has been given it.

use gpuquota_size::Bytes;

/// Less than this, such as an idle display server's, must not keep a whole-GPU pod out for ever.
pub const NEGLIGIBLE: Bytes = Bytes::mib(64);

/// What reservations and loans may add up to, beside what other programs hold.
pub fn offered(usable: Bytes, unmanaged: Bytes) -> Bytes {
    if unmanaged > NEGLIGIBLE { usable.saturating_sub(unmanaged) } else { usable }
}

/// A GPU, and the containers that have been given a part of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuCapacity {
    pub id: String,
    pub vendor: String,
    pub model: String,
    /// Whether it takes new pods.
    pub available: bool,
    pub usable: Bytes,
    /// Held by programs that reserved nothing.
    pub unmanaged: Bytes,
    /// Borrowed above reservations. It counts as free, but its borrowers are killed for it.
    pub lent: Bytes,
    /// The identities of its NVLink neighbours.
    pub links: Vec<String>,
    pub shares: Vec<GpuShare>,
}

/// One container's part of one GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuShare {
    pub pod_uid: String,
    pub memory: Bytes,
    pub exclusive: bool,
    pub job: Option<String>,
}

/// Why a GPU has no room now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it has {free} free of {usable}, and {asked} is needed")]
    Full { asked: Bytes, free: Bytes, usable: Bytes },
    #[error("another pod has it exclusively")]
    Taken,
    #[error("the pod needs it exclusively, and other pods use it")]
    Shared,
}

impl GpuCapacity {
    pub fn reserved(&self) -> Bytes {
        self.shares.iter().map(|held| held.memory).sum()
    }

    /// What 100 percent of it is. A display server leaves it whole, but a program that holds more
    /// than a tenth has to go first.
    pub fn whole(&self) -> Bytes {
        match self.unmanaged.saturating_mul(10) <= self.usable {
            true => offered(self.usable, self.unmanaged),
            false => self.usable,
        }
    }

    pub fn free(&self) -> Bytes {
        offered(self.usable, self.unmanaged).saturating_sub(self.reserved())
    }

    /// Whether `newcomer` can join the other shares now.
    pub fn admits(&self, newcomer: &GpuShare) -> Result<(), Obstacle> {
        self.is_open_to(&newcomer.pod_uid, newcomer.exclusive)?;
        match self.free() {
            free if free >= newcomer.memory => Ok(()),
            free => Err(Obstacle::Full { asked: newcomer.memory, free, usable: self.usable }),
        }
    }

    /// The same GPU without some of its shares.
    pub fn without(&self, leaves: impl Fn(&GpuShare) -> bool) -> Self {
        let mut gpu = self.clone();
        gpu.shares.retain(|held| !leaves(held));
        gpu
    }

    pub(crate) fn is_open_to(&self, pod_uid: &str, exclusive: bool) -> Result<(), Obstacle> {
        let is_other = |held: &GpuShare| held.pod_uid != pod_uid;
        if self.shares.iter().any(|held| held.exclusive && is_other(held)) {
            Err(Obstacle::Taken)
        } else if exclusive && self.shares.iter().any(is_other) {
            Err(Obstacle::Shared)
        } else {
            Ok(())
        }
    }
}
