//! The fields of `profile.proto` that are written. Text is given as an index into `string_table`.

use prost::Message;

#[derive(Message)]
pub struct Profile {
    #[prost(message, repeated, tag = 1)]
    pub sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    pub sample: Vec<Sample>,
    #[prost(message, repeated, tag = 3)]
    pub mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    pub location: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    pub function: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    pub string_table: Vec<String>,
    #[prost(int64, repeated, tag = 13)]
    pub comment: Vec<i64>,
    #[prost(int64, tag = 14)]
    pub default_sample_type: i64,
}

#[derive(Message)]
pub struct ValueType {
    #[prost(int64, tag = 1)]
    pub r#type: i64,
    #[prost(int64, tag = 2)]
    pub unit: i64,
}

#[derive(Message)]
pub struct Sample {
    #[prost(uint64, repeated, tag = 1)]
    pub location_id: Vec<u64>,
    #[prost(int64, repeated, tag = 2)]
    pub value: Vec<i64>,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(int64, tag = 5)]
    pub filename: i64,
    #[prost(bool, tag = 7)]
    pub has_functions: bool,
    #[prost(bool, tag = 8)]
    pub has_filenames: bool,
    #[prost(bool, tag = 9)]
    pub has_line_numbers: bool,
    #[prost(bool, tag = 10)]
    pub has_inline_frames: bool,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub mapping_id: u64,
    #[prost(uint64, tag = 3)]
    pub address: u64,
    #[prost(message, repeated, tag = 4)]
    pub line: Vec<Line>,
}

#[derive(Message)]
pub struct Line {
    #[prost(uint64, tag = 1)]
    pub function_id: u64,
    #[prost(int64, tag = 2)]
    pub line: i64,
}

#[derive(Message)]
pub struct Function {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(int64, tag = 2)]
    pub name: i64,
    #[prost(int64, tag = 4)]
    pub filename: i64,
}
