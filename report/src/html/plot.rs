//! Draws miss-ratio curves as SVG. The page's style sheet gives them their colours.

use std::error::Error;

use plotters::prelude::*;

use crate::text::size;

/// The style sheet has this many colours.
pub(super) const COLOURS: usize = 10;

const SIZE: (u32, u32) = (640, 360);

/// Both axes are logarithmic, with this many steps to an octave of capacity or a decade of ratio.
const STEPS: i32 = 1000;
/// Ratios are drawn down to one in ten to this power.
const MAX_DECADES: i32 = 6;
const MAX_LABELS: usize = 7;

/// A line with its CSS classes. A point is a capacity in bytes and a miss ratio.
pub(super) struct Line<'l> {
    pub style: &'l str,
    pub points: &'l [(i64, f64)],
}

/// The extent of the axes, which plots share so that they can be compared.
pub(super) struct Axes {
    octaves: (i32, i32),
    decades: i32,
}

impl Axes {
    pub fn around<'p>(points: impl Iterator<Item = &'p (i64, f64)> + Clone) -> Self {
        let xs = points.clone().map(|p| step(p).0);
        let ys = points.map(|p| step(p).1);
        let whole = |steps: i32| (steps + STEPS - 1) / STEPS;
        let first = xs.clone().min().unwrap_or(0) / STEPS;
        Self {
            octaves: (first, whole(xs.max().unwrap_or(0)).max(first + 1)),
            decades: whole(-ys.min().unwrap_or(0)).max(1),
        }
    }

    /// The SVG holds no text from the results, so it may go into the page as it is.
    pub fn plot(&self, x_title: &str, lines: &[Line]) -> String {
        let mut svg = String::new();
        self.draw(&mut svg, x_title, lines).expect("drawing into a string cannot fail");
        with_classes(svg, "stroke", lines.iter().map(|line| line.style.into()))
    }

    fn draw(&self, svg: &mut String, x_title: &str, lines: &[Line]) -> Result<(), Box<dyn Error>> {
        let (first, last) = self.octaves;
        let stride = ((last - first) as usize).div_ceil(MAX_LABELS);
        let x = (first * STEPS..last * STEPS)
            .with_key_points((first..=last).step_by(stride).map(|octave| octave * STEPS).collect());
        let y = (-self.decades * STEPS..0)
            .with_key_points((-self.decades..=0).map(|decade| decade * STEPS).collect());
        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(12)
            .margin_right(30)
            .x_label_area_size(44)
            .y_label_area_size(64)
            .build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .bold_line_style(BLACK)
            .x_desc(x_title)
            .x_label_formatter(&|x| size(1 << (x / STEPS)))
            .y_label_formatter(&|y| {
                let exponent = y / STEPS + 2;
                format!("{:.*}%", (-exponent).max(0) as usize, 10f64.powi(exponent))
            })
            .draw()?;
        for (index, line) in lines.iter().enumerate() {
            chart.draw_series(LineSeries::new(line.points.iter().map(step), stand_in(index)))?;
        }
        Ok(area.present()?)
    }
}

/// A point on the logarithmic axes.
fn step(&(capacity, ratio): &(i64, f64)) -> (i32, i32) {
    let scaled = |logarithm: f64| (logarithm * f64::from(STEPS)) as i32;
    (scaled((capacity.max(1) as f64).log2()), scaled(ratio.log10()).clamp(-MAX_DECADES * STEPS, 0))
}

/// A colour that marks a shape until it gets its classes.
pub(super) fn stand_in(index: usize) -> RGBColor {
    RGBColor(1, (index >> 8) as u8, index as u8)
}

/// Puts classes in place of the stand-ins that an attribute has, the first for number 0.
pub(super) fn with_classes(
    svg: String,
    attribute: &str,
    styles: impl Iterator<Item = String>,
) -> String {
    styles.enumerate().fold(svg, |svg, (index, style)| {
        let RGBColor(red, green, blue) = stand_in(index);
        let colour = format!("{attribute}=\"#{red:02X}{green:02X}{blue:02X}\"");
        svg.replace(&colour, &format!("class=\"{style}\""))
    })
}
