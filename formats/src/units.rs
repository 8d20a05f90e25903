//! Parses counts and sizes as people write them: `10M`, `1e9`, `32KiB`.

/// A count. `K`, `M`, `G` and `T` are powers of 1000; with an `i`, of 1024.
pub fn count(text: &str) -> Result<u64, String> {
    parse(&text.to_ascii_lowercase(), 1000)
        .ok_or_else(|| "expected a whole number such as 5000, 10M or 1e9".into())
}

/// A size in bytes. `K`, `KB` and `KiB` all mean 1024, as they do for caches.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.to_ascii_lowercase();
    parse(text.strip_suffix('b').unwrap_or(&text), 1024)
        .ok_or_else(|| "expected a whole number of bytes such as 64, 4K or 32KiB".into())
}

/// Works in integers, so that large counts stay exact.
fn parse(text: &str, step: u128) -> Option<u64> {
    let text = text.replace('_', "");
    let (text, step, needs_prefix) = match text.strip_suffix('i') {
        Some(rest) => (rest, 1024, true),
        None => (&*text, step, false),
    };
    let (number, unit) = match "kmgt".find(text.chars().last()?) {
        Some(index) => (text[..text.len() - 1].trim_end(), step.pow(index as u32 + 1)),
        None if needs_prefix => return None,
        None => (text, 1),
    };
    let (mantissa, exponent) = number.split_once('e').unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let scaled =
        digits.checked_mul(unit)?.checked_mul(10u128.checked_pow(exponent.parse().ok()?)?)?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    scaled.is_multiple_of(divisor).then(|| (scaled / divisor).try_into().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_work_in_either_case() {
        for (text, value) in [
            ("0", 0),
            ("1_000", 1000),
            ("10M", 10_000_000),
            ("1.5k", 1500),
            ("1e9", 1_000_000_000),
            ("2.5E+3", 2500),
            ("2Ki", 2048),
            ("18446744073709551615", u64::MAX),
        ] {
            assert_eq!(count(text), Ok(value), "{text}");
        }
        for (text, value) in
            [("64B", 64), ("32K", 32 << 10), ("32 KiB", 32 << 10), ("1mb", 1 << 20)]
        {
            assert_eq!(size(text), Ok(value), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "K", "1i", "-1", "1.5", "1e-3", "1e99", "nan", "1e20", "10x", "1é", "1kk"]
        {
            assert!(count(text).is_err() && size(text).is_err(), "{text}");
        }
    }
}
