//! The numbers that other systems take.

use gpuquota_crds::{pod_request::MAX_CONTAINER_GPUS, size::MIN_SIZE};
use gpuquota_size::Bytes;

use super::text::printable;

const MILLION: u64 = 1_000_000;

/// Memory on each GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Amount {
    Exact(Bytes),
    Millionths(u64),
}

impl Amount {
    pub(super) const WHOLE_GPU: Self = Self::Millionths(MILLION);

    /// A part in whole percent, rounded down, and whether that is exact. `None` for less than one.
    pub(super) fn percent(self) -> Option<(u8, bool)> {
        let Self::Millionths(part) = self else { return None };
        let percent = u8::try_from(part / (MILLION / 100)).ok().filter(|&percent| percent > 0)?;
        Some((percent, part.is_multiple_of(MILLION / 100)))
    }

    /// A part rounds down, so that two halves fit on one GPU.
    pub(super) fn on(self, gpu_size: Bytes) -> Bytes {
        match self {
            Self::Exact(size) => size,
            Self::Millionths(part) => {
                Bytes::new(gpu_size.saturating_mul(part).get() / MILLION).floor_mib()
            }
        }
    }
}

pub(super) fn count(text: &str) -> Result<u64, String> {
    let count = whole_number(text).filter(|count| (1..=MAX_CONTAINER_GPUS).contains(count));
    count.ok_or_else(|| not(text, &format!("a number of GPUs from 1 to {MAX_CONTAINER_GPUS}")))
}

pub(super) fn mebibytes(text: &str) -> Result<Amount, String> {
    let fault = not(text, "a plain number of MiB, such as 4096");
    match whole_number(text).map(Bytes::new) {
        Some(count) if count.get() < MILLION => Ok(Amount::Exact(Bytes::mib(count.get()))),
        Some(size) if (MIN_SIZE..Bytes::mib(MILLION)).contains(&size) => {
            Err(format!("{fault}: did you mean {}?", size.ceil_mib().get() >> 20))
        }
        _ => Err(fault),
    }
}

pub(super) fn quantity(text: &str) -> Result<Amount, String> {
    match text.parse::<Bytes>().map_err(|error| error.to_string())? {
        size if size < MIN_SIZE => {
            Err(format!("{size} is under {MIN_SIZE}; a plain number is bytes, so add Mi or Gi"))
        }
        size => Ok(Amount::Exact(size.ceil_mib())),
    }
}

pub(super) fn percentage(text: &str) -> Result<Amount, String> {
    let percent = whole_number(text).filter(|percent| (1..=100).contains(percent));
    let part = percent.map(|percent| Amount::Millionths(percent * (MILLION / 100)));
    part.ok_or_else(|| not(text, "a whole percentage from 1 to 100"))
}

pub(super) fn fraction(text: &str) -> Result<Amount, String> {
    let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
    let is_decimal = whole.bytes().chain(decimals.bytes()).all(|c| c.is_ascii_digit());
    let part = format!("{whole}{decimals:0<6.6}").parse().ok();
    let part = part.filter(|part| is_decimal && (1..=MILLION).contains(part));
    part.map(Amount::Millionths)
        .ok_or_else(|| not(text, "a fraction above 0 and up to 1, such as 0.5"))
}

/// The API server stores 3000 as `3k`, so this is a quantity, but one with no fraction to round.
fn whole_number(text: &str) -> Option<u64> {
    let may_be_fractional = text.contains(['.', '-', 'm', 'u', 'n']);
    text.parse::<Bytes>().ok().filter(|_| !may_be_fractional).map(Bytes::get)
}

fn not(text: &str, expected: &str) -> String {
    format!("\"{}\" is not {expected}", printable(text))
}
