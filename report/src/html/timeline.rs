//! The page's view of phases: a timeline with a row for each, and tables of them and of stable calls.

use std::error::Error;

use plotters::prelude::*;
use serde_json::{Value, json};

use super::{
    plot::{COLOURS, stand_in, with_classes},
    tables::table,
};
use crate::{phases::Phases, run::total, text::count};

const WIDTH: u32 = 1200;
const ROW_HEIGHT: u32 = 22;
const AXIS_HEIGHT: u32 = 44;
/// A damaged table could have any number of phases.
const MAX_ROWS: usize = 64;

/// The plot, as an element for the script to copy. It holds no text from the results.
pub(super) fn plot(phases: &Phases) -> String {
    let mut svg = String::new();
    draw(&mut svg, phases).expect("drawing into a string cannot fail");
    let styles = (0..COLOURS).map(|colour| format!("phase colour-{colour}"));
    let svg = with_classes(svg, "fill", styles.chain(["representative".into()]));
    format!("<template id=\"timeline\">{svg}</template>")
}

fn draw(svg: &mut String, phases: &Phases) -> Result<(), Box<dyn Error>> {
    let rows = phases.phases.len().clamp(1, MAX_ROWS);
    let intervals = &phases.intervals;
    let size = (WIDTH, rows as u32 * ROW_HEIGHT + AXIS_HEIGHT);
    let area = SVGBackend::with_string(svg, size).into_drawing_area();
    let per_interval = phases.instructions.max(1) as f64 / intervals.len().max(1) as f64;
    // A row is ten steps high, and the first is at the top.
    let middle = |row: usize| -10 * row as i32 - 5;
    let y = (-10 * rows as i32..0).with_key_points((0..rows).map(middle).collect());
    let mut chart = ChartBuilder::on(&area)
        .margin_right(30)
        .x_label_area_size(AXIS_HEIGHT)
        .y_label_area_size(72)
        .build_cartesian_2d(0.0..phases.instructions.max(1) as f64, y)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .x_desc("Instructions")
        .x_label_formatter(&|x| count(*x as u64))
        .y_label_formatter(&|y| format!("Phase {}", -y / 10))
        .draw()?;
    let bar = |phase: i64, (first, end): (usize, usize), height: i32, colour: usize| {
        let y = middle(usize::try_from(phase).ok().filter(|&row| row < rows)?);
        let corners =
            [(first as f64 * per_interval, y + height), (end as f64 * per_interval, y - height)];
        Some(Rectangle::new(corners, stand_in(colour).filled()))
    };
    let mut end = 0;
    chart.draw_series(intervals.chunk_by(|a, b| a.0 == b.0).filter_map(|stretch| {
        let phase = stretch[0].0;
        let first = end;
        end += stretch.len();
        bar(phase, (first, end), 3, phase as usize % COLOURS)
    }))?;
    chart.draw_series(phases.phases.iter().filter_map(|phase| {
        let first = intervals.iter().position(|other| other.1 == phase.representative.start)?;
        bar(phase.number, (first, first + 1), 5, COLOURS)
    }))?;
    Ok(area.present()?)
}

pub(super) fn tables(all: &Phases) -> Value {
    let phases = table(
        "Phases",
        "The command rewake slice --representatives cuts out each phase's typical range.",
        &all.phases,
        &[
            ("Phase", "count", &|phase| json!(phase.number)),
            ("Share", "share", &|phase| json!(all.share(phase))),
            ("Mostly", "text", &|phase| json!(phase.place)),
            ("Typical range", "text", &|phase| {
                json!(format!("{}:{}", phase.representative.start, phase.representative.stop))
            }),
        ],
    );
    let share = |part| json!(total([part]) as f64 / all.instructions.max(1) as f64);
    let functions = table(
        "Stable calls",
        "How well a hot function's earlier calls predict the work of its next.",
        &all.functions,
        &[
            ("Function", "text", &|function| json!(function.name)),
            ("Itself", "share", &|function| share(function.row.own_instructions)),
            ("With callees", "share", &|function| share(function.row.instructions)),
            ("Calls", "count", &|function| json!(function.row.calls)),
            ("Period", "count", &|function| json!(function.row.period)),
            ("Classes", "count", &|function| json!(function.row.classes)),
            ("Predicted", "share", &|function| json!(function.row.accuracy)),
            ("Suits rewake tune", "text", &|function| {
                json!(function.obstacle.map_or("Yes".into(), |obstacle| format!("No: {obstacle}")))
            }),
        ],
    );
    phases.into_iter().chain(functions).collect()
}
