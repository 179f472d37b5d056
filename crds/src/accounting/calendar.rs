//! Days and months. All are in UTC.

use std::{fmt, iter, str::FromStr};

use k8s_openapi::jiff::{self, Timestamp, ToSpan, civil::Date, tz::Offset};

/// Whole months that are kept beside the current one.
pub const KEPT_MONTHS: i32 = 13;

pub fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

/// Written as `2027-01`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Month(Date);

impl Month {
    pub fn of(day: Date) -> Self {
        Self(day.first_of_month())
    }

    pub fn before(self, months: i32) -> Self {
        Self(self.0.saturating_sub(months.months()))
    }

    pub fn day(self, number: i8) -> Option<Date> {
        self.0.with().day(number).build().ok()
    }

    /// Those whose records are kept while it is this month, newest first.
    pub fn kept(self) -> impl Iterator<Item = Self> {
        iter::once(self).chain((1..=KEPT_MONTHS).map(move |months| self.before(months)))
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:02}", self.0.year(), self.0.month())
    }
}

impl FromStr for Month {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        format!("{text}-01").parse().map(Self)
    }
}
