//! For `#[serde(with)]`: saves a long list of plain records with one copy. Decoding each field apart
//! costs about as much as an owner's work on the record.

use bytemuck::Pod;
use serde::{Deserialize, Deserializer, Serializer, de::Error};

pub fn serialize<T: Pod, S: Serializer>(records: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytemuck::cast_slice(records))
}

pub fn deserialize<'de, T: Pod, D: Deserializer<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    let bytes = <&[u8]>::deserialize(from)?;
    if !bytes.len().is_multiple_of(size_of::<T>()) {
        return Err(Error::custom("a record is cut"));
    }
    Ok(bytemuck::pod_collect_to_vec(bytes))
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct List(#[serde(with = "super")] Vec<u32>);

    #[test]
    fn records_come_back_from_any_alignment_and_only_whole() {
        let list = List(vec![1, u32::MAX, 7]);
        let saved = postcard::to_stdvec(&list).unwrap();
        assert_eq!(postcard::from_bytes(&saved), Ok(list));
        assert!(postcard::from_bytes::<List>(&[3, 1, 0, 0]).is_err());
    }
}
