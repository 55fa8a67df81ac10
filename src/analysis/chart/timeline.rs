//! The time chart of CPUs and tasks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;

use super::canvas::{Canvas, PLOT_LEFT, PLOT_TOP, PLOT_WIDTH};
use super::lane::{Detail, Lane, Series};
use super::overlay::{Overlay, PATH_COLOUR};
use crate::analysis::model::activity::{Activity, Kind, for_each_activity};
use crate::analysis::model::{Holder, Interruption, Observer, Source, Stint, Wants};
use crate::analysis::names::Names;
use crate::base::strings::lossy;
use crate::{Clock, Result, Task, TaskSpan, TaskState, TaskSummary, Timeline};

const BUSIEST_TASKS: usize = 20;
/// The tasks with the worst waits get a lane too, however little they ran.
const WORST_TASKS: usize = 4;
/// More CPUs than this share lanes.
const MOST_CPU_LANES: u32 = 256;
/// With more CPUs than this, their lanes are thin.
const MOST_TALL_CPU_LANES: u32 = 16;

/// The classes of states that the chart tells apart, from the bottom of a lane up.
const STATES: [(&str, &str); 7] = [
    ("#2da44e", "running"),
    ("#f0a202", "woken"),
    ("#cf222e", "preempted"),
    ("#8250df", "uninterruptible"),
    ("#dbe4ee", "sleeping"),
    ("#eee8dc", "other"),
    (UNKNOWN_COLOUR, "unknown"),
];
const WORST_WAIT_COLOUR: &str = "#24292f";
/// In a CPU's lane, the tasks that ran longest have these colours.
const TASK_COLOURS: [&str; 10] = [
    "#4e79a7", "#e377c2", "#17becf", "#9c755f", "#bcbd22", "#1b3a6b", "#ff9da7", "#0f766e",
    "#a0cbe8", "#7b2d5e",
];
const OTHER_TASKS_COLOUR: &str = "#afb8c1";
const UNKNOWN_COLOUR: &str = "#57606a";
const LOST_COLOUR: &str = "#ffd33d";
/// The series of a CPU's lane that come after the tasks' own.
const OTHER_TASKS: usize = TASK_COLOURS.len();
const LOST: usize = OTHER_TASKS + 1;
const UNKNOWN: usize = LOST + 1;
const IDLE_COLOURS: [&str; 4] = ["#c6dbef", "#9ecae1", "#4292c6", "#08519c"];

/// The lanes that a CPU may have, from the top.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Track {
    Tasks,
    Interrupts,
    Work,
    Idle,
    Frequency,
}

fn class(state: TaskState) -> usize {
    match state {
        TaskState::Running => 0,
        TaskState::Woken => 1,
        TaskState::Preempted => 2,
        TaskState::Uninterruptible => 3,
        TaskState::Sleeping => 4,
        TaskState::Unknown => 6,
        _ => 5,
    }
}

fn label(task: &Task) -> String {
    format!("{} ({})", task.name(), task.pid())
}

/// The tasks that get a lane: those that ran or waited longest, and then those with the worst waits.
fn chosen_tasks(mut tasks: Vec<TaskSummary>) -> Vec<TaskSummary> {
    let active = |task: &TaskSummary| {
        let times = [TaskState::Running, TaskState::Woken, TaskState::Preempted]
            .map(|state| task.time_in(state));
        times.into_iter().fold(0, u64::saturating_add)
    };
    if tasks.iter().any(|task| active(task) > 0) {
        tasks.retain(|task| active(task) > 0 || task.time_in(TaskState::Uninterruptible) > 0);
    }
    tasks.sort_by_key(|task| Reverse(active(task)));
    if let Some(others) = tasks.get_mut(BUSIEST_TASKS..) {
        others.sort_by_key(|task| Reverse(task.waits().max()));
    }
    tasks.truncate(BUSIEST_TASKS + WORST_TASKS);
    tasks.sort_by_key(|task| Reverse(task.time_in(TaskState::Running)));
    tasks
}

fn tasks_on_path(tasks: Vec<TaskSummary>, overlay: &Overlay) -> Vec<TaskSummary> {
    let with_pid = |&pid: &i32| {
        tasks
            .iter()
            .find(|summary| (summary.task().file(), summary.task().pid()) == (overlay.machine, pid))
    };
    overlay
        .pids
        .iter()
        .filter_map(with_pid)
        .take(BUSIEST_TASKS + WORST_TASKS)
        .cloned()
        .collect()
}

struct Chart<'c, 't> {
    timeline: &'c Timeline<'t>,
    clock: &'c Clock,
    interrupt_names: &'c Names,
    /// By machine and CPU, the end of the last stint.
    known_until: HashMap<(usize, u32), u64>,
    times: Range<u64>,
    detail: Detail,
    cpus_per_lane: u32,
    /// By machine, first CPU and track.
    cpu_lanes: BTreeMap<(usize, u32, Track), Lane>,
    tasks: Vec<(TaskSummary, Lane)>,
    /// By a task's id.
    positions: HashMap<usize, usize>,
    highest_frequency: u64,
}

impl Timeline<'_> {
    /// A time chart in SVG. Each CPU has a lane for who ran, with lost and unknown time apart from idle,
    /// and lanes for its interrupts, work items,
    /// idle state and frequency if those were recorded. The tasks that ran or waited longest have a
    /// lane each, with their states stacked by share. Hovering names a span. It reads the trace up to four times.
    pub fn to_svg(&self) -> Result<String> {
        self.chart(None)
    }

    pub(in crate::analysis) fn chart(&self, overlay: Option<&Overlay>) -> Result<String> {
        // Damage is left for one pass to report.
        let quiet = self.ignoring_damage();
        let times = self.span().unwrap_or(0..=0);
        let tasks = match overlay {
            Some(overlay) => tasks_on_path(quiet.summarize()?, overlay),
            None => chosen_tasks(quiet.summarize()?),
        };
        let model = self.model(Wants {
            interrupts: true,
            ..Wants::default()
        })?;
        let (mut chart, _) =
            model.run(|| Chart::new(self, *times.start()..*times.end(), &model.names, &tasks))?;

        let until_end = quiet.scan.time_range(..=*times.end());
        for_each_activity(&until_end, &[Kind::Frequency], |_, activity| {
            chart.highest_frequency = chart.highest_frequency.max(activity.state);
        })?;
        let kinds = [Kind::Work, Kind::Idle, Kind::Frequency];
        for_each_activity(&until_end, &kinds, |kind, activity| {
            chart.add_activity(kind, activity)
        })?;
        let first_machine = (0..self.scan.cpu_count()).map(|cpu| (0, cpu));
        let cpus = BTreeSet::from_iter(chart.known_until.keys().copied().chain(first_machine));
        for (machine, cpu) in cpus.into_iter().filter(|&(_, cpu)| self.selects_cpu(cpu)) {
            chart.cpu_lane(machine, cpu, Track::Tasks);
            chart.add_unknown_time(machine, cpu, *times.end());
        }
        Ok(chart.draw(overlay))
    }
}

impl<'t> Observer<'t> for Chart<'_, 't> {
    fn span(&mut self, span: &mut TaskSpan<'t>) {
        if let Some(&position) = self.positions.get(&span.task().id())
            && self.timeline.trim(span)
        {
            let (clock, pixels) = (self.clock, self.pixels(span.start(), span.end()));
            self.tasks[position]
                .1
                .add(class(span.state()), pixels, 1.0, || {
                    let subject = format!(
                        "{} {}, CPU {}",
                        label(span.task()),
                        span.state(),
                        span.cpu()
                    );
                    describe(&subject, span.start(), span.end(), clock)
                });
        }
    }

    fn stint(&mut self, stint: &Stint) {
        let Stint {
            machine,
            cpu,
            start,
            end,
            holder,
        } = *stint;
        self.add_unknown_time(machine, cpu, start);
        let known_until = self.known_until.entry((machine, cpu)).or_default();
        *known_until = end.max(*known_until);
        let place = (machine, cpu, Track::Tasks);
        match holder {
            Holder::Task(task, _) if self.timeline.selects_task(&task) => {
                let series = self
                    .positions
                    .get(&task.id())
                    .map_or(OTHER_TASKS, |&at| at.min(OTHER_TASKS));
                self.add_to_cpu(place, series, start..end, 1.0, || {
                    format!("{} running, CPU {cpu}", label(&task))
                });
            }
            Holder::Lost => {
                self.add_to_cpu(place, LOST, start..end, 1.0, || "lost events".to_owned())
            }
            Holder::Task(..) | Holder::Idle => {}
        }
    }

    fn interruption(&mut self, interruption: &Interruption) {
        let Interruption {
            machine,
            cpu,
            start,
            end,
            source,
            name,
        } = *interruption;
        let (names, series) = (self.interrupt_names, usize::from(source == Source::Softirq));
        self.add_to_cpu(
            (machine, cpu, Track::Interrupts),
            series,
            start..end,
            1.0,
            || format!("{} {}", source.context().name(), lossy(&names.name(name))),
        );
    }
}

impl<'c, 't> Chart<'c, 't> {
    fn new(
        timeline: &'c Timeline<'t>,
        times: Range<u64>,
        interrupt_names: &'c Names,
        tasks: &[TaskSummary],
    ) -> Chart<'c, 't> {
        let cpu_count = timeline.scan.cpu_count();
        let detail = match cpu_count {
            0..=8 => Detail {
                columns: 500,
                named_width: 3.0,
                columns_per_summary: 10,
            },
            9..=32 => Detail {
                columns: 200,
                named_width: 10.0,
                columns_per_summary: 10,
            },
            _ => Detail {
                columns: 50,
                named_width: 100.0,
                columns_per_summary: 10,
            },
        };
        Chart {
            timeline,
            clock: timeline.scan.clock(),
            interrupt_names,
            known_until: HashMap::default(),
            times,
            detail,
            cpus_per_lane: cpu_count.max(1).div_ceil(MOST_CPU_LANES),
            cpu_lanes: BTreeMap::new(),
            positions: tasks
                .iter()
                .map(|summary| summary.task().id())
                .zip(0..)
                .collect(),
            tasks: tasks
                .iter()
                .map(|summary| (summary.clone(), Lane::new(detail, STATES.len())))
                .collect(),
            highest_frequency: 0,
        }
    }

    #[inline]
    fn pixels(&self, start: u64, end: u64) -> Range<f64> {
        let scale = PLOT_WIDTH as f64 / (self.times.end - self.times.start).max(1) as f64;
        let pixel = |time: u64| {
            (time.saturating_sub(self.times.start) as f64 * scale).min(PLOT_WIDTH as f64)
        };
        pixel(start)..pixel(end)
    }

    fn cpu_lane(&mut self, machine: usize, cpu: u32, track: Track) -> &mut Lane {
        let key = (machine, cpu - cpu % self.cpus_per_lane, track);
        self.cpu_lanes
            .entry(key)
            .or_insert_with(|| Lane::new(self.detail, UNKNOWN + 1))
    }

    /// `height` is the share of the lane that it fills.
    fn add_to_cpu(
        &mut self,
        (machine, cpu, track): (usize, u32, Track),
        series: usize,
        Range { start, end }: Range<u64>,
        height: f64,
        subject: impl FnOnce() -> String,
    ) {
        if end <= self.times.start || !self.timeline.selects_cpu(cpu) {
            return;
        }
        let (clock, pixels) = (self.clock, self.pixels(start, end));
        let weight = height / f64::from(self.cpus_per_lane);
        let lane = self.cpu_lane(machine, cpu, track);
        lane.add(series, pixels, weight, || {
            describe(&subject(), start, end, clock)
        });
    }

    /// Marks the time from a CPU's last stint up to `end`.
    fn add_unknown_time(&mut self, machine: usize, cpu: u32, end: u64) {
        let start = self
            .known_until
            .get(&(machine, cpu))
            .map_or(0, |&time| time)
            .max(self.times.start);
        if start < end {
            self.add_to_cpu(
                (machine, cpu, Track::Tasks),
                UNKNOWN,
                start..end,
                1.0,
                || "unknown".to_owned(),
            );
        }
    }

    fn add_activity(&mut self, kind: Kind, activity: &Activity) {
        let Activity {
            machine,
            cpu,
            start,
            end,
            ref name,
            state,
            ..
        } = *activity;
        let (track, series, height) = match kind {
            Kind::Work => (Track::Work, 0, 1.0),
            Kind::Idle => (
                Track::Idle,
                (state as usize).min(IDLE_COLOURS.len() - 1),
                1.0,
            ),
            Kind::Frequency => (
                Track::Frequency,
                0,
                state as f64 / self.highest_frequency.max(1) as f64,
            ),
        };
        let subject = || match kind {
            Kind::Work => format!("work item {name}"),
            Kind::Idle => format!("idle state {state}"),
            Kind::Frequency => format!("{} MHz", state / 1000),
        };
        self.add_to_cpu((machine, cpu, track), series, start..end, height, subject);
    }

    /// The name of a track's lanes, and their series.
    fn series(&self, track: Track) -> (&'static str, Vec<Series>) {
        match track {
            Track::Tasks => {
                let mut names = self.tasks.iter().map(|(summary, _)| label(summary.task()));
                let mut series = Vec::from(
                    TASK_COLOURS.map(|colour| (colour, names.next().unwrap_or_default())),
                );
                series.push((OTHER_TASKS_COLOUR, "other tasks".to_owned()));
                series.push((LOST_COLOUR, "lost events".to_owned()));
                series.push((UNKNOWN_COLOUR, "unknown".to_owned()));
                ("who ran", series)
            }
            Track::Interrupts => (
                "interrupts",
                vec![
                    ("#d1242f", "hard interrupt".to_owned()),
                    ("#fb8f44", "softirq".to_owned()),
                ],
            ),
            Track::Work => ("workqueues", vec![("#6639ba", "work item".to_owned())]),
            Track::Idle => {
                let names = ["state 0", "state 1", "state 2", "deeper"].map(str::to_owned);
                ("idle", IDLE_COLOURS.into_iter().zip(names).collect())
            }
            Track::Frequency => (
                "frequency",
                vec![(
                    "#bf8700",
                    format!("full height: {} MHz", self.highest_frequency / 1000),
                )],
            ),
        }
    }

    /// Each line of the legend, with the lanes that it explains.
    fn legend(&self, has_path: bool) -> Vec<(&'static str, Vec<Series>)> {
        let mut rows = Vec::new();
        for track in [
            Track::Tasks,
            Track::Interrupts,
            Track::Work,
            Track::Idle,
            Track::Frequency,
        ] {
            if self
                .cpu_lanes
                .iter()
                .any(|(key, lane)| key.2 == track && !lane.is_empty())
            {
                let (name, mut series) = self.series(track);
                series.retain(|(_, name)| !name.is_empty());
                rows.extend(
                    series
                        .chunks(6)
                        .zip([name, "", ""])
                        .map(|(row, name)| (name, row.to_vec())),
                );
            }
        }
        let states = STATES.into_iter().chain([if has_path {
            (PATH_COLOUR, "critical path")
        } else {
            (WORST_WAIT_COLOUR, "worst wait")
        }]);
        rows.push((
            "tasks",
            states
                .map(|(colour, name)| (colour, name.to_owned()))
                .collect(),
        ));
        rows
    }

    fn draw(&self, overlay: Option<&Overlay>) -> String {
        let timeline = self.timeline;
        const TASK_PITCH: usize = 24;
        let is_tall = timeline.scan.cpu_count() <= MOST_TALL_CPU_LANES;
        let pitch_of = |track| match (is_tall, track) {
            (true, Track::Tasks) => 24,
            (true, _) => 14,
            (false, _) => 5,
        };
        let tasks_top = PLOT_TOP
            + self
                .cpu_lanes
                .keys()
                .map(|key| pitch_of(key.2))
                .sum::<usize>()
            + 12;
        let height = tasks_top - PLOT_TOP + self.tasks.len() * TASK_PITCH;
        let legend = self.legend(overlay.is_some());
        let mut canvas = Canvas::new(
            if overlay.is_some() {
                "Critical path"
            } else {
                "Scheduler timeline"
            },
            &timeline.scan,
            self.times.start..=self.times.end,
            height,
            legend.len(),
        );
        canvas.text(
            PLOT_LEFT,
            46,
            "",
            "Each column stacks what happened in it by its share of the time. White is idle.",
        );

        let mut top = PLOT_TOP;
        for (&(machine, cpu, track), lane) in &self.cpu_lanes {
            let pitch = pitch_of(track);
            let cpu_name = if machine > 0 {
                format!("file {machine}, CPU {cpu}")
            } else {
                format!("CPU {cpu}")
            };
            let (track_name, series) = self.series(track);
            if is_tall || track == Track::Tasks && (cpu / self.cpus_per_lane).is_multiple_of(4) {
                canvas.label(
                    top + pitch / 2,
                    if track == Track::Tasks {
                        &cpu_name
                    } else {
                        track_name
                    },
                );
            }
            let margin = if is_tall { pitch / 6 } else { 1 };
            lane.draw(&mut canvas, top + margin..top + pitch, &series, &cpu_name);
            top += pitch;
        }
        let states = STATES.map(|(colour, name)| (colour, name.to_owned()));
        for ((summary, lane), top) in self.tasks.iter().zip((tasks_top..).step_by(TASK_PITCH)) {
            let name = label(summary.task());
            canvas.label(top + 10, &name);
            lane.draw(&mut canvas, top..top + 20, &states, &name);
            if let Some(((start, _), wait)) = summary.waits().max_at().zip(summary.waits().max())
                && overlay.is_none()
            {
                let pixels = self.pixels(start, start.saturating_add(wait as u64));
                let underline = format!(
                    "M{} {}H{}",
                    PLOT_LEFT + pixels.start as usize - 1,
                    top + 21,
                    PLOT_LEFT + pixels.end as usize + 1
                );
                canvas.path(WORST_WAIT_COLOUR, 2, "", &underline);
            }
        }
        if let Some(overlay) = overlay {
            let lane_of = |pid| {
                self.tasks
                    .iter()
                    .position(|(summary, _)| summary.task().pid() == pid)
            };
            overlay.draw(&mut canvas, |pid| {
                Some(tasks_top + lane_of(pid)? * TASK_PITCH)
            });
        }
        for (row, (lanes, series)) in legend.iter().enumerate() {
            canvas.legend_below(
                row,
                lanes,
                series.iter().map(|(colour, name)| (*colour, &name[..])),
            );
        }
        canvas.finish()
    }
}

fn describe(subject: &str, start: u64, end: u64, clock: &Clock) -> String {
    let length = if clock.is_nanoseconds() {
        format!("{:.3} ms", (end - start) as f64 / 1e6)
    } else {
        format!("{} counts", end - start)
    };
    format!("{subject}: {length} from {}", clock.format_time(start))
}
