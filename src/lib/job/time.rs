//! Instants, as whole milliseconds: RFC 3339 in JSON and an integer in the index.

use std::fmt;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// Earlier than anything that happens.
    pub const ZERO: Time = Time(0);
    /// Later than anything that happens: the start of the year 9999.
    pub const NEVER: Time = Time(253_370_764_800_000);

    pub fn from_millis(millis: i64) -> Time {
        Time(millis.clamp(0, Timestamp::MAX.as_millisecond()))
    }

    pub fn plus_seconds(self, seconds: u64) -> Time {
        self.plus(Duration::from_secs(seconds))
    }

    pub fn plus(self, length: Duration) -> Time {
        let millis = i64::try_from(length.as_millis()).unwrap_or(i64::MAX);
        Time::from_millis(self.0.saturating_add(millis))
    }

    /// Zero if `earlier` is in fact later, as it can be after the clock is set back.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    /// The same moment on a clock that shows `to` when this one shows `from`.
    pub fn rebased(self, from: Time, to: Time) -> Time {
        Time::from_millis(self.0 - from.0 + to.0)
    }

    /// Rounded down.
    pub fn whole_second(self) -> Time {
        Time(self.0 - self.0 % 1000)
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl From<Timestamp> for Time {
    fn from(stamp: Timestamp) -> Time {
        Time::from_millis(stamp.as_millisecond())
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Time {
        Timestamp::try_from(time).map_or(Time::ZERO, Time::from)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.3}", self.timestamp())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() { out.collect_str(self) } else { out.serialize_i64(self.0) }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Time, D::Error> {
        if input.is_human_readable() {
            Timestamp::deserialize(input).map(Time::from)
        } else {
            i64::deserialize(input).map(Time::from_millis)
        }
    }
}
