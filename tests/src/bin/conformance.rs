//! Runs the Khronos conformance tests on the driver directly and through TeleCL, and lists the differences.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use telecl_tests::{Cluster, Server, Transport, built, direct, run, run_within, with_devices};

/// Compares the Khronos conformance tests, one by one, on the driver and through TeleCL.
#[derive(Parser)]
struct Options {
    /// A folder that holds the built suites (`test_api` and so on), at any depth.
    folder: PathBuf,
    /// Suites such as `api`, or single tests such as `api/get_platform_info` [default: all that are built]
    only: Vec<String>,
    /// Where each test's output is kept.
    #[arg(long, default_value = "target/conformance")]
    results: PathBuf,
    /// Reuses the results on the driver that an earlier run left in that folder.
    #[arg(long)]
    reuse_direct: bool,
    /// Merges this many servers into one platform. The driver then runs with as many devices, which only PoCL can.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=16))]
    servers: u8,
    /// How many tests run at once.
    #[arg(long, default_value_t = 1)]
    jobs: usize,
    /// The longest that one test may take.
    #[arg(long, default_value_t = 600)]
    seconds: u64,
}

/// If the device lacks a capability, a test may say so in one of these ways, and then report that it passed.
const SKIP_WORDS: [&str; 7] = [
    "skip",
    "not executed",
    "not supported",
    "unsupported",
    "does not support",
    "doesn't support",
    "not run",
];

struct Test {
    name: String,
    suite: String,
    program: PathBuf,
}

/// What one run of a test printed, with `exit: N` as its last line.
struct Log(String);

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Passed,
    Skipped,
    Failed,
}

impl Log {
    fn verdict(&self) -> Verdict {
        if !self.0.ends_with("exit: 0\n") {
            Verdict::Failed
        } else if self.0.contains(" test not supported") || !self.0.contains("PASSED") {
            Verdict::Skipped
        } else {
            Verdict::Passed
        }
    }

    fn skips(&self) -> Vec<&str> {
        self.0
            .lines()
            .filter(|line| SKIP_WORDS.iter().any(|word| line.to_lowercase().contains(word)))
            .collect()
    }

    /// Why this run is worse than a direct one that passed, if it is.
    fn loss_against(&self, direct: &Self) -> Option<String> {
        let (ours, theirs) = (self.skips(), direct.skips());
        let extra = ours.iter().find(|line| !theirs.contains(line)).filter(|_| ours.len() > theirs.len());
        match self.verdict() {
            Verdict::Failed => Some(format!("failed ({})", self.0.lines().last().unwrap_or_default())),
            Verdict::Skipped => Some(format!("skipped: {}", extra.unwrap_or(&"").trim())),
            Verdict::Passed => extra.map(|line| format!("skipped a part: {}", line.trim())),
        }
    }
}

impl Test {
    fn run(&self, mut command: Command, way: &str, options: &Options) -> Result<Log> {
        let path = options.results.join(way).join(&self.suite).join(format!("{}.log", self.name));
        if let Some(log) = fs::read(&path).ok().filter(|_| options.reuse_direct && way == "direct") {
            return Ok(Log(String::from_utf8_lossy(&log).into_owned()));
        }
        // These options choose the suites' quick modes. The compiler suite looks for its headers in the current
        // folder.
        let is_of_images = self.suite.ends_with("_images") || self.suite == "cl_get_info";
        command.arg("-w").args(is_of_images.then_some("small_images")).arg(&self.name);
        let output = run_within(
            command.current_dir(self.program.with_file_name("")),
            Duration::from_secs(options.seconds),
        )?;
        let end = output.status.map_or("out of time".into(), |status| {
            status.code().map_or(status.to_string(), |code| code.to_string())
        });
        let log = format!("{}{}\nexit: {end}\n", output.stdout, output.stderr);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, &log)?;
        Ok(Log(log))
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.suite, self.name)
    }
}

fn find_programs(folder: &Path, found: &mut Vec<(String, PathBuf)>) -> Result<()> {
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry?.path();
        let suite = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_prefix("test_"))
            .filter(|suite| !suite.contains('.'));
        match suite {
            _ if path.is_dir() => find_programs(&path, found)?,
            Some(suite) => found.push((suite.to_owned(), path.canonicalize()?)),
            None => {}
        }
    }
    Ok(())
}

fn find_tests(options: &Options) -> Result<Vec<Test>> {
    let mut programs = Vec::new();
    find_programs(&options.folder, &mut programs)?;
    programs.sort();
    let mut tests = Vec::new();
    for (suite, program) in programs {
        let listed = run(direct(&program).arg("--list"))?.stdout;
        tests.extend(listed.lines().filter_map(|line| line.strip_prefix('\t')).map(|name| Test {
            name: name.trim().into(),
            suite: suite.clone(),
            program: program.clone(),
        }));
    }
    let picks = |wanted: &String, test: &Test| *wanted == test.suite || *wanted == test.to_string();
    for wanted in &options.only {
        ensure!(
            tests.iter().any(|test| picks(wanted, test)),
            "{} has no suite or test `{wanted}`",
            options.folder.display()
        );
    }
    tests.retain(|test| options.only.is_empty() || options.only.iter().any(|wanted| picks(wanted, test)));
    ensure!(!tests.is_empty(), "{} has no built suite, such as test_api", options.folder.display());
    Ok(tests)
}

/// A test's verdict on the driver and, if it did worse through TeleCL, the reason.
type Compared<'a> = (&'a Test, Verdict, Option<String>);

fn compare<'a>(tests: &'a [Test], options: &Options) -> Result<Vec<Compared<'a>>> {
    let cluster = Cluster::linked_by(options.servers.into(), |number, authority| {
        let state = options.results.join(format!("state-{number}"));
        Server::launch("127.0.0.1:0", Transport::Tls, Some(&state), direct(built("telecld")), authority)
    })?;
    let on_the_driver = |program| match options.servers {
        1 => direct(program),
        count => with_devices(count.into(), direct(program)),
    };
    let bar = ProgressBar::new(tests.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?);
    let (queue, compared) = (Mutex::new(tests.iter().enumerate()), Mutex::new(Vec::new()));
    let work = || -> Result<()> {
        while let Some((index, test)) = { queue.lock().ok().and_then(|mut queue| queue.next()) } {
            bar.set_message(test.to_string());
            let local = test.run(on_the_driver(&test.program), "direct", options)?;
            let remote = test.run(cluster.client(&test.program), "remote", options)?;
            let loss = remote.loss_against(&local).filter(|_| local.verdict() == Verdict::Passed);
            if bar.is_hidden() {
                eprintln!(
                    "[{}/{}] {test}{}",
                    index + 1,
                    tests.len(),
                    loss.as_ref().map(|why| format!(": LOST: {why}")).unwrap_or_default()
                );
            }
            compared.lock().ok().context("a job has panicked")?.push((index, (test, local.verdict(), loss)));
            bar.inc(1);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let jobs: Vec<_> = (0..options.jobs.max(1)).map(|_| scope.spawn(work)).collect();
        jobs.into_iter().try_for_each(|job| job.join().ok().context("a job has panicked")?)
    })?;
    bar.finish_and_clear();
    fs::write(options.results.join("server.log"), cluster.logs())?;
    let mut compared = compared.into_inner().ok().context("a job has panicked")?;
    compared.sort_by_key(|(index, _)| *index);
    Ok(compared.into_iter().map(|(_, compared)| compared).collect())
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let tests = find_tests(&options)?;
    let compared = compare(&tests, &options)?;

    println!("{:<24}{:>7}{:>17}{:>7}", "suite", "tests", "passed directly", "kept");
    let suites =
        compared.chunk_by(|a, b| a.0.suite == b.0.suite).map(|suite| (suite[0].0.suite.as_str(), suite));
    for (name, suite) in suites.chain([("all", &compared[..])]) {
        let passed = suite.iter().filter(|(_, verdict, _)| *verdict == Verdict::Passed).count();
        println!(
            "{name:<24}{:>7}{passed:>17}{:>7}",
            suite.len(),
            passed - suite.iter().filter(|(.., loss)| loss.is_some()).count()
        );
    }
    let mut status = ExitCode::SUCCESS;
    for (test, why) in compared.iter().filter_map(|(test, _, loss)| Some((test, loss.as_ref()?))) {
        println!("lost: {test}: {why}");
        status = ExitCode::FAILURE;
    }
    println!("Each test's output is in {}.", options.results.display());
    Ok(status)
}
