//! A line in a unit square, as inline SVG.

use maud::{Markup, html};

const SIDE: f64 = 220.0;

pub struct Plot<'a> {
    pub title: &'a str,
    pub x_name: &'a str,
    pub y_name: &'a str,
    /// Evenly spaced along the axis.
    pub x_ticks: &'a [&'a str],
    pub line: Vec<(f64, f64)>,
    /// Each with its radius.
    pub dots: Vec<(f64, f64, f64)>,
}

pub const PERCENT_TICKS: &[&str] = &["0", "25%", "50%", "75%", "100%"];

impl Plot<'_> {
    pub fn render(&self) -> Markup {
        let (x, y) =
            (|x: f64| format!("{:.1}", x * SIDE), |y: f64| format!("{:.1}", (1.0 - y) * SIDE));
        let mut points: Vec<String> =
            self.line.iter().map(|p| format!("{},{}", x(p.0), y(p.1))).collect();
        points.dedup();
        let along = |index: usize, ticks: &[&str]| index as f64 / (ticks.len() - 1) as f64;
        html! {
            figure {
                figcaption { (self.title) }
                svg viewBox="-55 -12 295 275" role="img" aria-label=(self.title) {
                    @for (index, tick) in self.x_ticks.iter().enumerate() {
                        @let at = x(along(index, self.x_ticks));
                        line x1=(at) x2=(at) y1="0" y2=(SIDE) {}
                        text x=(at) y=(SIDE + 15.0) text-anchor="middle" { (tick) }
                    }
                    @for (index, tick) in PERCENT_TICKS.iter().enumerate() {
                        @let at = y(along(index, PERCENT_TICKS));
                        line x1="0" x2=(SIDE) y1=(at) y2=(at) {}
                        text x="-5" y=(at) dy="4" text-anchor="end" { (tick) }
                    }
                    text x=(SIDE / 2.0) y=(SIDE + 34.0) text-anchor="middle" { (self.x_name) }
                    text x=(-SIDE / 2.0) y="-42" transform="rotate(-90)" text-anchor="middle" { (self.y_name) }
                    polyline points=(points.join(" ")) {}
                    @for (at, height, radius) in &self.dots {
                        circle cx=(x(*at)) cy=(y(*height)) r=(format!("{radius:.1}")) {}
                    }
                }
            }
        }
    }
}
