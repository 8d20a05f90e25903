//! Reads the headerless text that simulators, courses and Pin tools write, as a table.
//!
//! `fields` splits a line, and `survey` stands in for the header unless the user names the columns.

mod fields;
mod survey;

pub use fields::is_annotation;
use fields::{Fields, value};
use survey::Roles;
pub use survey::Survey;

use super::{
    ImportOptions, Result,
    builder::Builder,
    columns::{Cell, Column, Evidence, Header, Row, Rows, kind_of},
    input::Input,
    lines::{Lines, MAX_TITLE, Sample, after_prefix, ends_like_record, is_comment},
    quoted, refuse,
};

pub const ANNOTATIONS_LEFT_OUT: &str = "lines that name a routine or an image were left out";

/// Dinero's digits as words. Other words stay.
fn spelled_kind(word: &[u8]) -> &[u8] {
    match word {
        b"0" => b"load",
        b"1" => b"store",
        b"2" => b"instruction",
        _ => word,
    }
}

fn named_roles(names: &[String]) -> Result<Roles> {
    let mut roles = Roles::new();
    for name in names.iter().map(|name| name.trim()) {
        let role = Column::named(name.as_bytes());
        if role.is_none() && !["skip", "_", ""].contains(&name) {
            let known = Column::ALL.map(Column::name).join(", ");
            let name = quoted(name.as_bytes());
            return refuse(format!("--columns has {name}; write skip, or one of {known}"));
        } else if role.is_some() && roles.contains(&role) {
            return refuse(format!("--columns has `{name}` twice; write skip for one"));
        }
        roles.push(role);
    }
    Ok(roles)
}

fn row<'a>(roles: &Roles, fields: &Fields<'a>) -> Row<'a> {
    let mut row = fields.labelled;
    for (role, &word) in roles.iter().zip(fields.plain()) {
        match role {
            Some(Column::Kind) => row[Column::Kind as usize] = Cell::Text(spelled_kind(word)),
            Some(column) => row[*column as usize] = Cell::text(word),
            None => {}
        }
    }
    row
}

/// Whether a line that comes before any record is words, and not a record gone wrong.
fn is_title(roles: &Roles, line: &[u8]) -> bool {
    let row = row(roles, &Fields::new(line));
    let [kind, address] =
        [Column::Kind, Column::Address].map(|column| match row[column as usize] {
            Cell::Text(word) => word,
            _ => &[],
        });
    let has_kind = kind_of(kind).is_some() || !roles.contains(&Some(Column::Kind));
    let has_digits = address.iter().any(u8::is_ascii_digit);
    let is_address =
        after_prefix(address).is_some() || value(address).is_some() && address.len() > 4;
    !(is_address
        || ends_like_record(line)
        || has_kind && (has_digits || value(address).is_some() || kind.len() == 1))
}

/// Without a header, a line that is one word short may as well have lost another.
fn lacks_size(roles: &Roles, fields: &Fields) -> bool {
    let word =
        |column| roles.iter().position(|role| *role == Some(column)).map(|at| fields.word(at));
    word(Column::Size).is_some_and(<[u8]>::is_empty)
        && word(Column::Kind).and_then(kind_of) != Some(None)
}

pub fn read(input: Input, options: &ImportOptions, builder: &mut Builder) -> Result<()> {
    let sample = Sample::new(input.head());
    let roles = match (&options.columns[..], Survey::new(&sample)) {
        ([], Some(survey)) => survey.roles()?,
        ([], None) => {
            return refuse("its lines lack a kind and an address; name the columns with --columns");
        }
        (names, _) => named_roles(names)?,
    };
    let first = sample.lines.iter().filter(|(_, line)| !is_annotation(line));
    let first =
        first.skip_while(|(_, line)| is_title(&roles, line)).map(|(_, line)| Fields::new(line));
    let mut evidence = Evidence::default();
    let mut columns = Vec::from_iter(roles.iter().flatten().copied());
    for (index, fields) in first.enumerate() {
        let row = row(&roles, &fields);
        evidence.add(row[Column::Address as usize]);
        evidence.add(row[Column::Ip as usize]);
        if index == 0 {
            let is_new =
                |column: &Column| fields.has_label(*column) && !roles.contains(&Some(*column));
            columns.extend(Column::ALL.into_iter().filter(is_new));
        }
    }
    let header = Header::new(columns.iter().map(|column| column.name().as_bytes()));
    let mut rows = Rows::new(&header, options.radix, builder)?;
    rows.assume(evidence.radix());
    if options.columns.is_empty() {
        let names = Vec::from_iter(roles.iter().map(|role| role.map_or("skip", Column::name)));
        builder.remark(&format!("the columns were taken as --columns {}", names.join(",")), 0);
    }
    let kind_place = roles.iter().position(|role| *role == Some(Column::Kind));
    let mut lines = Lines::new(input.bytes());
    let mut titles_left = MAX_TITLE;
    while lines.advance()? {
        let fields = Fields::new(lines.line());
        if is_comment(lines.line())
            || fields.plain().is_empty() && !fields.has_label(Column::Address)
        {
            continue;
        } else if is_annotation(lines.line()) {
            builder.remark(ANNOTATIONS_LEFT_OUT, 1);
            continue;
        } else if titles_left > 0 && is_title(&roles, lines.line()) {
            titles_left -= 1;
            builder.remark("lines above the first record were taken as a title", 1);
            continue;
        }
        if titles_left > 0 && kind_place.is_some_and(|place| value(fields.word(place)).is_some()) {
            builder.remark("as in Dinero, kind 0 is a load, 1 a store and 2 an instruction", 0);
        }
        let taken = match fields.plain().get(roles.len()) {
            Some(extra) if options.columns.is_empty() => refuse(format!(
                "{} is in no column; correct the line, or pass --columns",
                quoted(extra)
            )),
            _ if lacks_size(&roles, &fields) => {
                refuse("the size is missing; add it or remove the line")
            }
            _ => rows.take(row(&roles, &fields), builder),
        };
        taken.map_err(|error| error.at(format_args!("line {}", lines.number)))?;
        titles_left = 0;
        lines.used();
    }
    Ok(())
}
