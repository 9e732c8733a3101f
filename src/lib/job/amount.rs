//! A quantity of a shared resource. It is kept in thousandths, so that sums are exact.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, ensure};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const UNIT: u64 = 1000;
const MAX_UNITS: f64 = 1e12;

/// Never negative: subtraction stops at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(u64);

impl Amount {
    pub const ZERO: Amount = Amount(0);
    pub const MAX: Amount = Amount(MAX_UNITS as u64 * UNIT);

    pub fn whole(units: u64) -> Amount {
        Amount(UNIT).times(units)
    }

    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// As an uncounted licence is.
    pub fn is_unlimited(self) -> bool {
        self > Amount::MAX.scaled(0.5)
    }

    pub fn units(self) -> f64 {
        self.0 as f64 / UNIT as f64
    }

    pub fn times(self, factor: u64) -> Amount {
        Amount(self.0.saturating_mul(factor)).min(Amount::MAX)
    }

    /// Rounded up to a thousandth.
    pub fn scaled(self, fraction: f64) -> Amount {
        Amount((self.0 as f64 * fraction).ceil() as u64).min(Amount::MAX)
    }

    /// One of so many equal parts, in whole units.
    pub fn whole_part(self, parts: usize) -> Amount {
        Amount::whole(self.0 / UNIT / parts.max(1) as u64)
    }
}

impl Add for Amount {
    type Output = Amount;

    fn add(self, other: Amount) -> Amount {
        Amount(self.0.saturating_add(other.0))
    }
}

impl Sub for Amount {
    type Output = Amount;

    fn sub(self, other: Amount) -> Amount {
        Amount(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Amount) {
        *self = *self + other;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Amount) {
        *self = *self - other;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Amount>>(amounts: I) -> Amount {
        amounts.fold(Amount::ZERO, Add::add)
    }
}

impl TryFrom<f64> for Amount {
    type Error = Error;

    /// To the nearest thousandth.
    fn try_from(units: f64) -> Result<Amount> {
        ensure!((0.0..=MAX_UNITS).contains(&units), "{units} is not an amount from 0 to 10^12");
        Ok(Amount((units * UNIT as f64).round() as u64))
    }
}

impl FromStr for Amount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Amount> {
        let units = text.trim().parse::<f64>().ok().and_then(|units| units.try_into().ok());
        units.ok_or_else(|| {
            let text: String = text.chars().take(40).collect();
            anyhow!("{text:?} is not an amount (write a number from 0 to 10^12, such as 2 or 0.5)")
        })
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0 / UNIT, self.0 % UNIT) {
            (whole, 0) => whole.fmt(out),
            (whole, part) => out.pad(format!("{whole}.{part:03}").trim_end_matches('0')),
        }
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        // A sum may be larger, and must still read back.
        let amount = Amount::MAX.min(*self);
        if out.is_human_readable() && amount.0.is_multiple_of(UNIT) {
            out.serialize_u64(amount.0 / UNIT)
        } else {
            out.serialize_f64(amount.units())
        }
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Amount, D::Error> {
        struct Number;

        impl Visitor<'_> for Number {
            type Value = Amount;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a number")
            }

            fn visit_f64<E: de::Error>(self, units: f64) -> Result<Amount, E> {
                units.try_into().map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, units: i64) -> Result<Amount, E> {
                self.visit_f64(units as f64)
            }

            fn visit_u64<E: de::Error>(self, units: u64) -> Result<Amount, E> {
                self.visit_f64(units as f64)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Amount, E> {
                text.parse().map_err(E::custom)
            }
        }

        if input.is_human_readable() {
            input.deserialize_any(Number)
        } else {
            input.deserialize_f64(Number)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenths_add_up_exactly_and_read_back() {
        let tenth: Amount = "0.1".parse().unwrap();
        assert_eq!([tenth; 10].into_iter().sum::<Amount>(), Amount::whole(1));
        for text in ["0", "10", "47.5", "0.001", "1000000000000"] {
            let amount: Amount = text.parse().unwrap();
            assert_eq!(amount.to_string(), text);
            assert_eq!(serde_json::to_string(&amount).unwrap(), text);
            assert_eq!(serde_json::from_str::<Amount>(text).unwrap(), amount);
        }
        let sum = serde_json::to_string(&(Amount::MAX + Amount::MAX)).unwrap();
        assert_eq!(serde_json::from_str::<Amount>(&sum).unwrap(), Amount::MAX);
        for text in ["", "-1", "nan", "inf", "1e13", "1,5", "ten"] {
            assert!(text.parse::<Amount>().is_err(), "{text}");
        }
    }
}
