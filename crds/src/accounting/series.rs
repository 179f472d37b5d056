//! What is counted, and for whom. Doc comments on fields become the schemas' descriptions.

use std::{collections::BTreeMap, fmt::Write, ops::AddAssign};

use gpuquota_size::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Stands for the names that were merged to keep an object small. No real name has brackets.
pub const OTHER: &str = "(other)";

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct SeriesKey {
    /// The workload that owns the pod, as kubectl names it, such as deployment/web.
    /// If there are too many workloads, the smallest are merged under the name
    /// (other).
    #[schemars(length(max = SeriesKey::MAX_NAME))]
    pub workload: String,
    /// The container's name.
    #[schemars(length(max = 63))]
    pub container: String,
    /// The GPU's product name.
    #[schemars(length(max = SeriesKey::MAX_NAME))]
    pub model: String,
    /// The quotas that admitted the pod: NAMESPACE/NAME for a GpuMemoryQuota, and NAME for a cluster quota.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = SeriesKey::MAX_QUOTAS), inner(length(max = SeriesKey::MAX_NAME)))]
    pub quotas: Vec<String>,
}

impl SeriesKey {
    const MAX_NAME: usize = 320;
    const MAX_QUOTAS: usize = 8;

    /// Cuts it to what the schema allows. A pod's owner may have a name of any length.
    pub fn bounded(mut self) -> Self {
        self.quotas.truncate(Self::MAX_QUOTAS);
        for name in self.quotas.iter_mut().chain([&mut self.workload, &mut self.model]) {
            // The API server would store each of these as up to six bytes.
            *name = name.replace(
                |letter: char| letter.is_control() || "<>&\"\\\u{2028}\u{2029}".contains(letter),
                "?",
            );
            name.truncate(name.floor_char_boundary(Self::MAX_NAME));
        }
        self
    }

    /// The same with no workload.
    pub fn merged(self) -> Self {
        Self { workload: OTHER.into(), container: OTHER.into(), ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    /// The memory that was reserved for the container. A GPU that its pod held
    /// exclusively counts whole.
    #[schemars(with = "i64")]
    pub reserved: u64,
    /// The memory that the container held, by the driver's count.
    #[schemars(with = "i64")]
    pub used: u64,
    /// The memory that the container borrowed above its reservation.
    #[schemars(with = "i64")]
    pub lent: u64,
    /// The part of reserved and lent during which the container's use could not be
    /// measured.
    #[schemars(with = "i64")]
    pub unmeasured: u64,
}

impl Totals {
    pub fn map(self, change: impl Fn(u64) -> u64) -> Self {
        <[u64; 4]>::from(self).map(change).into()
    }
}

impl From<[u64; 4]> for Totals {
    fn from([reserved, used, lent, unmeasured]: [u64; 4]) -> Self {
        Self { reserved, used, lent, unmeasured }
    }
}

impl From<Totals> for [u64; 4] {
    fn from(Totals { reserved, used, lent, unmeasured }: Totals) -> Self {
        [reserved, used, lent, unmeasured]
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        let [own, other] = [*self, other].map(<[u64; 4]>::from);
        *self = std::array::from_fn(|at| own[at].saturating_add(other[at])).into();
    }
}

/// Totals by day of the month. One string costs the API server far less than 124 numbers do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Days(pub BTreeMap<i8, Totals>);

impl Days {
    pub fn sum(&self) -> Totals {
        let mut sum = Totals::default();
        self.0.values().for_each(|&totals| sum += totals);
        sum
    }
}

impl From<Days> for String {
    fn from(days: Days) -> Self {
        let mut text = Self::new();
        for (day, Totals { reserved, used, lent, unmeasured }) in days.0 {
            // A string takes whatever it is given.
            let _ = write!(text, "{day}:{reserved},{used},{lent},{unmeasured} ");
        }
        text.pop();
        text
    }
}

impl TryFrom<String> for Days {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let day = |part: &str| {
            let (day, figures) = part.split_once(':')?;
            let mut figures = figures.split(',');
            let [reserved, used, lent, unmeasured] = [(); 4].map(|()| figures.next()?.parse().ok());
            Some((day.parse().ok()?, [reserved?, used?, lent?, unmeasured?].into()))
        };
        let days = text.split_terminator(' ').map(|part| {
            day(part).ok_or_else(|| format!("{part:?} is not DAY:RESERVED,USED,LENT,UNMEASURED"))
        });
        days.collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sizing {
    /// The most memory that any one run of the container held, summed over its
    /// GPUs. The container could falsify this figure upwards, so do not bill by it.
    #[schemars(with = "i64")]
    pub peak_bytes: Bytes,
    /// The container's reservation in its latest run.
    #[schemars(with = "i64")]
    pub reserved_bytes: Bytes,
    /// The container's limit in its latest run.
    #[schemars(with = "i64")]
    pub limit_bytes: Bytes,
    /// How many GPUs the container had in its latest run.
    #[schemars(with = "i64")]
    pub gpus: u64,
    /// How long the container's longest run lasted.
    #[schemars(with = "i64")]
    pub seconds: u64,
    /// The size of an allocation that was denied, or 0 if the container was killed
    /// without a denial. It is absent if neither has happened with the latest
    /// reservation and limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub refused_bytes: Option<Bytes>,
}

impl Sizing {
    /// A new size makes up for what the old one was refused.
    pub fn merge(&mut self, later: Self) {
        let is_same_size =
            (self.reserved_bytes, self.limit_bytes) == (later.reserved_bytes, later.limit_bytes);
        *self = Self {
            peak_bytes: self.peak_bytes.max(later.peak_bytes),
            seconds: self.seconds.max(later.seconds),
            refused_bytes: self.refused_bytes.filter(|_| is_same_size).max(later.refused_bytes),
            ..later
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clusters keep these for 13 months.
    #[test]
    fn days_are_read_and_written_in_their_first_form() {
        let stored = "2:707788800,353894400,0,8192 31:1,2,3,4";
        let days = Days::try_from(stored.to_owned()).unwrap();
        assert_eq!(days.0[&31], Totals { reserved: 1, used: 2, lent: 3, unmeasured: 4 });
        assert_eq!(String::from(days), stored);
        assert_eq!(Days::try_from(String::new()), Ok(Days::default()));
        assert!(
            Days::try_from("2:1,2,3".to_owned()).unwrap_err().starts_with("\"2:1,2,3\" is not")
        );
    }

    #[test]
    fn a_refusal_is_forgotten_with_the_size_that_had_it_and_a_peak_is_not() {
        let run = |reserved, peak, refused: Option<u64>| Sizing {
            reserved_bytes: Bytes::gib(reserved),
            peak_bytes: Bytes::gib(peak),
            refused_bytes: refused.map(Bytes::gib),
            ..Sizing::default()
        };
        let mut sizing = run(4, 4, Some(1));
        sizing.merge(run(4, 2, None));
        assert_eq!(sizing, run(4, 4, Some(1)));
        sizing.merge(run(8, 3, None));
        assert_eq!(sizing, run(8, 4, None));
    }
}
