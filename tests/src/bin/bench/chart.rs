//! Draws clbench's times, relative to the driver's, as an SVG chart with a logarithmic axis. Each way of reaching
//! the device has one dot.

use crate::clbench::{Column, Time};

const COLOURS: [&str; 4] = ["#1b9e77", "#7570b3", "#1f78b4", "#d95f02"];
const TICKS: [f64; 9] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0];
const ROW: usize = 26;

fn x(ratio: f64) -> f64 {
    300.0 + 64.0 * ratio.clamp(0.2, 80.0).log2()
}

pub fn draw(local: &[Time], columns: &[Column]) -> String {
    let bottom = 44 + ROW * local.len();
    let mut parts = vec![format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{}" font-family="sans-serif" font-size="13">"#,
        bottom + 44
    )];
    parts.push(r#"<rect width="100%" height="100%" fill="white"/>"#.into());
    for tick in TICKS {
        let (at, shade) = (x(tick), if tick == 1.0 { "#444" } else { "#ddd" });
        parts.push(format!(r#"<path d="M{at} 36V{bottom}" stroke="{shade}"/>"#));
        parts.push(format!(r#"<text x="{at}" y="{}" text-anchor="middle">{tick}×</text>"#, bottom + 16));
    }
    let caption = "Time as a multiple of the driver's own. Lower is better; a dot at the edge is beyond it.";
    parts.push(format!(r#"<text x="420" y="{}" text-anchor="middle">{caption}</text>"#, bottom + 36));
    for (index, time) in local.iter().enumerate() {
        parts.push(format!(r#"<text x="10" y="{}">{}</text>"#, 58 + ROW * index, time.workload));
    }
    for ((place, column), colour) in columns.iter().enumerate().rev().zip(COLOURS) {
        let dot = |x: f64, y: usize| format!(r#"<circle cx="{x:.0}" cy="{y}" r="4.5" fill="{colour}"/>"#);
        let key = 170 + 130 * place;
        parts.push(dot(key as f64, 16) + &format!(r#"<text x="{}" y="20">{}</text>"#, key + 10, column.name));
        for (index, time) in local.iter().enumerate() {
            parts.extend(
                column.get(&time.workload).map(|own| dot(x(own / time.value), 48 + ROW * index + 4 * place)),
            );
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
