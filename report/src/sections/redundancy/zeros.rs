//! Reads a site's map of the bytes that were always zero.

use rewake_formats::tables::WastedAccess;

/// Whether no type can save a row's zeros: they are in constants, or the top of 48-bit addresses.
pub fn are_needed(row: &WastedAccess) -> bool {
    let is_constant = row.object.is_some_and(|name| name.starts_with(".rodata"));
    let is_address = |word: &[u8]| word.len() == 8 && word[5] == b'X' && word.ends_with(b"00");
    row.zero_map.is_some_and(|map| {
        let mostly_null = row.bytes / row.count.max(1) > map.len() as i64 / 2;
        is_constant || map.as_bytes().chunks(8).all(is_address) && !mostly_null
    })
}

/// The bytes that would do for each element, and those that it has, if those are more.
pub fn narrower(map: &str) -> Option<(usize, usize)> {
    // The map of a vector does not say how wide its elements are. The widest that fits is taken.
    let widths = if map.len() <= 8 { vec![map.len().max(1)] } else { vec![8, 4, 2] };
    widths.into_iter().find_map(|width| {
        let last_used = |element: &[u8]| element.iter().rposition(|&byte| byte != b'0');
        let used = map.as_bytes().chunks(width).filter_map(last_used).max()? + 1;
        Some((used.next_power_of_two(), width)).filter(|(enough, _)| *enough < width)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrower_type_needs_a_whole_power_of_two() {
        let maps = ["X000", "XXX00000", "0X00", "X000X000X000XX00", "XXX0", "000000XX", "0000", ""];
        let expected = [Some((1, 4)), Some((4, 8)), Some((2, 4)), Some((2, 4))];
        assert_eq!(maps.map(narrower)[..], [expected, [None; 4]].concat());
    }
}
