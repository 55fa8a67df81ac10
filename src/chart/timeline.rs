//! The time chart of CPUs and tasks.

use std::fmt::Write;

use super::canvas::{Canvas, PLOT_LEFT, PLOT_TOP, PLOT_WIDTH};
use crate::analysis::{TaskState, TaskSummary, Timeline};
use crate::base::error::Result;
use foldhash::HashMap;

const BUSIEST_TASKS: usize = 20;
/// The tasks with the worst waits get a lane too, however little they ran.
const WORST_TASKS: usize = 4;
/// More CPUs than this share lanes.
const MOST_CPU_LANES: u32 = 256;
/// A cell takes up to twelve bytes, and a task's twice that.
const MOST_CELLS: usize = 120_000;

const CLASSES: [(&str, &str); 6] = [
    ("#2da44e", "running"),
    ("#f0a202", "woken"),
    ("#cf222e", "preempted"),
    ("#8250df", "uninterruptible"),
    ("#dbe4ee", "sleeping"),
    ("#eee8dc", "other"),
];
/// A class below this is shown even in a pixel that another fills more of.
const QUIET: usize = 4;
const BUSY_SHADES: [&str; 4] = ["#b4e6c2", "#82d19a", "#55bb74", "#2da44e"];

fn class(state: TaskState) -> usize {
    let shown = [
        TaskState::Running,
        TaskState::Woken,
        TaskState::Preempted,
        TaskState::Uninterruptible,
        TaskState::Sleeping,
    ];
    shown
        .iter()
        .position(|&known| known == state)
        .unwrap_or(shown.len())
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
        let (colours, mut x): (Vec<_>, _) = (self.0.iter().map(colour_of).collect(), PLOT_LEFT);
        let mut paths = std::collections::BTreeMap::<_, String>::new();
        for run in colours.chunk_by(|a, b| a == b) {
            let width = run.len() * (PLOT_WIDTH / self.0.len());
            run[0].into_iter().for_each(|colour| {
                _ = write!(paths.entry(colour).or_default(), "M{x} {y}h{width}")
            });
            x += width;
        }
        paths.iter().for_each(|(colour, commands)| {
            canvas.path(colour, height, "shape-rendering=\"crispEdges\"", commands)
        });
    }
}

fn fullest(shares: &[f32]) -> Option<usize> {
    (0..shares.len())
        .filter(|&class| shares[class] > 0.0)
        .max_by(|&a, &b| shares[a].total_cmp(&shares[b]))
}

fn chosen_tasks(mut tasks: Vec<TaskSummary>) -> Vec<TaskSummary> {
    if let Some(others) = tasks.get_mut(BUSIEST_TASKS..) {
        others.sort_by_key(|task| std::cmp::Reverse(task.waits().max()));
    }
    tasks.truncate(BUSIEST_TASKS + WORST_TASKS);
    tasks
}

impl Timeline<'_> {
    /// A time chart in SVG: a lane for each CPU, and one for each of the busiest and of the worst-served tasks, with
    /// its worst wait marked. It reads the trace twice.
    pub fn to_svg(&self) -> Result<String> {
        let ignored = crate::scan::DamageLog::new();
        let tasks = chosen_tasks(self.skipping_damage(&ignored).summarize()?);
        let cpu_count = self.scan.cpu_count().max(1);
        let cpus_per_lane = cpu_count.div_ceil(MOST_CPU_LANES);
        let cpu_lanes = cpu_count.div_ceil(cpus_per_lane) as usize;
        let fits = |columns: &usize| columns * (cpu_lanes + 2 * tasks.len()) <= MOST_CELLS;
        let columns = [PLOT_WIDTH, PLOT_WIDTH / 2]
            .into_iter()
            .find(fits)
            .unwrap_or(PLOT_WIDTH / 4);
        let (cpu_pitch, task_pitch) = (if cpu_lanes > 32 { 4 } else { 18 }, 18);
        let tasks_top = PLOT_TOP + cpu_lanes * cpu_pitch + 12;
        let height = tasks_top - PLOT_TOP + tasks.len() * task_pitch;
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
            let (start, end) = (
                canvas.position(span.start(), columns),
                canvas.position(span.end(), columns),
            );
            let cpu_lane = (span.state() == TaskState::Running)
                .then_some((span.cpu() / cpus_per_lane) as usize);
            for lane in cpu_lane
                .into_iter()
                .chain(lane_of.get(&span.task().id()).copied())
            {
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
                (cell[0] > 0.0).then(|| shade(cell[0]))
            });
        }
        for (index, (lane, summary)) in lanes[cpu_lanes..].iter().zip(&tasks).enumerate() {
            let y = tasks_top + index * task_pitch + task_pitch / 2;
            canvas.label(
                y,
                &format!("{} ({})", summary.task().name(), summary.task().pid()),
            );
            lane.draw(&mut canvas, y, 14, |cell| {
                fullest(cell).map(|class| CLASSES[class].0)
            });
            lane.draw(&mut canvas, y, 8, |cell| {
                fullest(&cell[..QUIET])
                    .filter(|_| fullest(cell) >= Some(QUIET))
                    .map(|class| CLASSES[class].0)
            });
            if let (Some((start, _)), Some(wait)) =
                (summary.waits().max_at(), summary.waits().max())
            {
                let [left, right] = [start, start.saturating_add(wait as u64)]
                    .map(|time| PLOT_LEFT + canvas.position(time, PLOT_WIDTH) as usize);
                canvas.path(
                    "#24292f",
                    2,
                    "",
                    &format!("M{} {}H{}", left - 1, y + 8, right + 1),
                );
            }
        }
        canvas.legend(CLASSES.into_iter().chain([("#24292f", "worst wait")]));
        Ok(canvas.finish())
    }
}
