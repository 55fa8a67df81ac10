//! The time chart of CPUs and tasks.

use std::fmt::Write;

use super::canvas::{Canvas, PLOT_LEFT, PLOT_TOP, PLOT_WIDTH};
use crate::{Result, TaskState, TaskSummary, Timeline};
use foldhash::HashMap;

const BUSIEST_TASKS: usize = 20;
/// The tasks with the worst waits get a lane too, however little they ran.
const WORST_TASKS: usize = 4;
/// More CPUs than this share lanes.
const MOST_CPU_LANES: u32 = 256;
/// A cell takes up to twelve bytes, and a task's twice that.
const MOST_CELLS: usize = 120_000;

/// The colour and the name of each class of states that the chart tells apart.
const CLASSES: [(&str, &str); 6] = [
    ("#2da44e", "running"),
    ("#f0a202", "woken"),
    ("#cf222e", "preempted"),
    ("#8250df", "uninterruptible"),
    ("#dbe4ee", "sleeping"),
    ("#eee8dc", "other"),
];
const RUNNING: usize = 0;
/// The classes from this one on are pale. The others show as a thinner stripe in a column that a
/// pale one fills more of.
const FIRST_PALE: usize = 4;
const WORST_WAIT_COLOUR: &str = "#24292f";
/// The distance between the lanes of tasks, in pixels.
const TASK_PITCH: usize = 18;
const BUSY_SHADES: [&str; 4] = ["#b4e6c2", "#82d19a", "#55bb74", "#2da44e"];

/// The position of a state's class in `CLASSES`.
fn class(state: TaskState) -> usize {
    match state {
        TaskState::Running => RUNNING,
        TaskState::Woken => 1,
        TaskState::Preempted => 2,
        TaskState::Uninterruptible => 3,
        TaskState::Sleeping => 4,
        _ => 5,
    }
}

/// For each column, the share of it that each class fills.
struct Lane(Vec<[f32; CLASSES.len()]>);

impl Lane {
    #[inline]
    fn add(&mut self, class: usize, start: f64, end: f64) {
        let first = (start as usize).min(self.0.len() - 1);
        for (column, cell) in self
            .0
            .iter_mut()
            .enumerate()
            .take((end as usize).max(first) + 1)
            .skip(first)
        {
            cell[class] +=
                (end.min(column as f64 + 1.0) - start.max(column as f64)).max(1e-9) as f32;
        }
    }

    /// Draws runs of the cells to which `colour_of` gives the same colour.
    fn draw(
        &self,
        canvas: &mut Canvas,
        y: usize,
        height: usize,
        colour_of: impl Fn(&[f32; CLASSES.len()]) -> Option<&'static str>,
    ) {
        let colours: Vec<_> = self.0.iter().map(colour_of).collect();
        let mut x = PLOT_LEFT;
        let mut paths = std::collections::BTreeMap::<_, String>::new();
        for run in colours.chunk_by(|a, b| a == b) {
            let width = run.len() * (PLOT_WIDTH / self.0.len());
            if let Some(colour) = run[0] {
                _ = write!(paths.entry(colour).or_default(), "M{x} {y}h{width}");
            }
            x += width;
        }
        for (colour, commands) in &paths {
            canvas.path(colour, height, "shape-rendering=\"crispEdges\"", commands);
        }
    }
}

/// The class with the greatest share, unless the column is empty.
fn fullest(shares: &[f32]) -> Option<usize> {
    (0..shares.len())
        .filter(|&class| shares[class] > 0.0)
        .max_by(|&a, &b| shares[a].total_cmp(&shares[b]))
}

/// The tasks that get a lane. `tasks` must have the busiest first.
fn chosen_tasks(mut tasks: Vec<TaskSummary>) -> Vec<TaskSummary> {
    if let Some(others) = tasks.get_mut(BUSIEST_TASKS..) {
        others.sort_by_key(|task| std::cmp::Reverse(task.waits().max()));
    }
    tasks.truncate(BUSIEST_TASKS + WORST_TASKS);
    tasks
}

impl Timeline<'_> {
    /// A time chart in SVG: a lane for each CPU, and one for each of the busiest and of the
    /// worst-served tasks, with its worst wait marked. It reads the trace twice.
    pub fn to_svg(&self) -> Result<String> {
        // Damage is left for the second pass to report.
        let ignored = crate::DamageLog::new();
        let tasks = chosen_tasks(self.skipping_damage(&ignored).summarize()?);
        let cpu_count = self.scan.cpu_count().max(1);
        let cpus_per_lane = cpu_count.div_ceil(MOST_CPU_LANES);
        let cpu_lanes = cpu_count.div_ceil(cpus_per_lane) as usize;
        let fits = |columns: &usize| columns * (cpu_lanes + 2 * tasks.len()) <= MOST_CELLS;
        let columns = [PLOT_WIDTH, PLOT_WIDTH / 2]
            .into_iter()
            .find(fits)
            .unwrap_or(PLOT_WIDTH / 4);
        let cpu_pitch = if cpu_lanes > 32 { 4 } else { 18 };
        let tasks_top = PLOT_TOP + cpu_lanes * cpu_pitch + 12;
        let height = tasks_top - PLOT_TOP + tasks.len() * TASK_PITCH;
        let mut canvas = Canvas::new(
            "Scheduler timeline",
            &self.scan,
            self.span().unwrap_or(0..=0),
            height,
        );

        let mut lanes: Vec<_> = (0..cpu_lanes + tasks.len())
            .map(|_| Lane(vec![Default::default(); columns]))
            .collect();
        let lane_of: HashMap<_, _> = tasks
            .iter()
            .zip(cpu_lanes..)
            .map(|(summary, lane)| (summary.task().id(), lane))
            .collect();
        self.for_each_span(|span| {
            let start = canvas.position(span.start(), columns);
            let end = canvas.position(span.end(), columns);
            if span.state() == TaskState::Running {
                lanes[(span.cpu() / cpus_per_lane) as usize].add(RUNNING, start, end);
            }
            if let Some(&lane) = lane_of.get(&span.task().id()) {
                lanes[lane].add(class(span.state()), start, end);
            }
        })?;

        for (index, lane) in lanes[..cpu_lanes].iter().enumerate() {
            let y = PLOT_TOP + index * cpu_pitch + cpu_pitch / 2;
            if cpu_pitch > 12 || index % 8 == 0 {
                canvas.label(y, &format!("CPU {}", index as u32 * cpus_per_lane));
            }
            let shade =
                |busy: f32| BUSY_SHADES[((4.0 * busy / cpus_per_lane as f32) as usize).min(3)];
            lane.draw(&mut canvas, y, cpu_pitch.min(14), |cell| {
                (cell[RUNNING] > 0.0).then(|| shade(cell[RUNNING]))
            });
        }
        for (index, (lane, summary)) in lanes[cpu_lanes..].iter().zip(&tasks).enumerate() {
            let y = tasks_top + index * TASK_PITCH + TASK_PITCH / 2;
            draw_task(&mut canvas, y, lane, summary);
        }
        canvas.legend(
            CLASSES
                .into_iter()
                .chain([(WORST_WAIT_COLOUR, "worst wait")]),
        );
        Ok(canvas.finish())
    }
}

/// Draws a task's label and its lane at the height `y`, and underlines its worst wait.
fn draw_task(canvas: &mut Canvas, y: usize, lane: &Lane, summary: &TaskSummary) {
    let task = summary.task();
    canvas.label(y, &format!("{} ({})", task.name(), task.pid()));
    let colour = |class: usize| CLASSES[class].0;
    lane.draw(canvas, y, 14, |cell| fullest(cell).map(colour));
    lane.draw(canvas, y, 8, |cell| {
        if fullest(cell)? < FIRST_PALE {
            return None;
        }
        fullest(&cell[..FIRST_PALE]).map(colour)
    });
    if let Some((start, _)) = summary.waits().max_at()
        && let Some(wait) = summary.waits().max()
    {
        let end = start.saturating_add(wait as u64);
        let left = PLOT_LEFT + canvas.position(start, PLOT_WIDTH) as usize;
        let right = PLOT_LEFT + canvas.position(end, PLOT_WIDTH) as usize;
        let underline = format!("M{} {}H{}", left - 1, y + 8, right + 1);
        canvas.path(WORST_WAIT_COLOUR, 2, "", &underline);
    }
}
