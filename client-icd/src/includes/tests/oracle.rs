//! Seeded comparisons with clang's preprocessor, on which every driver's compiler is built.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use fastrand::Rng;
use telecl_proto::route::CLIENT_ROOT;
use telecl_proto::v1::Dialect;

use super::{STRING, save};
use crate::includes::expansion::stringify;
use crate::includes::lexer::RawStrings;
use crate::includes::macros::Macros;
use crate::includes::{Build, directives, prepare, rewrite};
use crate::sys::files::path;

/// PoCL's package brings a clang with its version in its name.
fn clang() -> PathBuf {
    let names = ["clang".into()].into_iter().chain((13..40).map(|version| format!("clang-{version}")));
    let mut found = names.filter(|name: &String| Command::new(name).arg("--version").output().is_ok());
    found.next().expect("these tests need clang, which `make test` installs").into()
}

fn preprocess(clang: &Path, current: &Path, source: &Path, options: &str) -> Output {
    let mut command = Command::new(clang);
    command.args("-cc1 -E -P -x cl -nostdsysteminc -nobuiltininc -w -ferror-limit 0".split(' '));
    command.args(options.split_whitespace()).arg(source).current_dir(current).output().unwrap()
}

fn pick<'a>(random: &mut Rng, options: &[&'a str]) -> &'a str {
    options[random.usize(..options.len())]
}

/// Headers, each of which includes only those after it.
const NAMES: [&str; 4] = ["w", "x", "y", "z"];
const FOLDERS: [&str; 5] = [".", "a", "b", "a/sub", "b/sub"];

const HELPERS: &str = "#define P(a, b) a##b\n#define J(a, b) P(a, b)\n#define ANGLE(...) <__VA_ARGS__>\n\
    #define SECOND(a, b, ...) b\n#define ID(x) x\n#define HAS(x) __has_include(x)\n";

/// A directive in any of the ways that C allows it to be written.
fn disguise(random: &mut Rng, keyword: &str, rest: &str) -> String {
    let gaps = ["", "", " ", "\t", "/* \" */", "/*\n#include <no>\n*/"];
    let (hash, space) = (pick(random, &["#", "#", "%:", "??="]), pick(random, &gaps[2..]));
    let tail = pick(random, &["", "", " // it's /*", " /* a\n b */"]);
    let mut line =
        format!("{}{hash}{}{keyword}{space}{rest}{tail}", pick(random, &gaps), pick(random, &gaps));
    let at = random.usize(..line.len());
    if random.u8(..3) == 0 && !line[..at].ends_with('?') {
        line.insert_str(at, pick(random, &["\\\n", "\\ \n", "??/\n"]));
    }
    line + "\n"
}

/// Lines that include the header `stem` from some folder, if it is there.
fn inclusion(random: &mut Rng, stem: &str, root: &str) -> String {
    let absolute = format!("{root}/b/");
    let way =
        pick(random, &["", "", "", "./", "sub/", "a/", "../", "link/../", "link/", "../a/./", &absolute]);
    let (mut lines, name) = (String::new(), format!("{way}{stem}.h"));
    let operand = match random.u8(..10) {
        0 => format!("\"{}\"", name.replace('/', "//")),
        1 => format!("<{}>", name.replace('/', "//")),
        2 => format!("Q({name})"),
        3 => format!("ANGLE({name})"),
        4 => format!("SECOND(1, ID(\"{name}\"), 3)"),
        5 => format!("Q({way}J(, {stem}).h)"),
        6 => format!("Q(FROM_OPTIONS/{stem}.h)"),
        7 => {
            lines += "#undef NAME\n#if DRIVERS_OWN\n";
            lines += &(disguise(random, "define", &format!("NAME \"{name}\"")) + "#else\n");
            lines += &(disguise(random, "define", &format!("NAME <{stem}.h>")) + "#endif\n");
            "NAME".into()
        }
        _ => format!("\"{name}\""),
    };
    let test = if operand.starts_with('A') { "HAS" } else { "__has_include" };
    let test = if random.u8(..60) == 0 { "1".into() } else { format!("{test}({operand})") };
    lines
        + &disguise(random, "if", &test)
        + &disguise(random, "include", &operand)
        + "#else\nabsent\n#endif\n"
}

/// The text of a file that prints `mark`, and includes some of the headers from number `first` on.
fn text(random: &mut Rng, mark: &str, first: usize, root: &str) -> String {
    let mut text = String::from(pick(random, &["", "", "\u{feff}"]));
    if first == 0 {
        text += &(STRING.to_owned() + HELPERS);
    } else if random.u8(..3) == 0 {
        text += &disguise(random, "pragma", "once");
    }
    for _ in (0..if first == 0 { 6 } else { 2 }).filter(|_| first < NAMES.len()) {
        let stem = pick(random, &NAMES[first..]);
        text += pick(random, &["", "\"/*\" '\"'\n", "a /* \n */ #include <no>\n", "// \\\n#include <no>\n"]);
        text += &(inclusion(random, stem, root) + "__LINE__\n");
    }
    if first > 0 && random.u8(..3) == 0 {
        let own = format!("<{}.h>", NAMES[first - 1]);
        text += &format!("#if __has_include_next({own})\n{}#endif\n", disguise(random, "include_next", &own));
    }
    (text + mark + " __LINE__" + pick(random, &["", "\n"])).replace('\n', pick(random, &["\n", "\r\n", "\r"]))
}

#[test]
fn the_stage_preprocesses_as_the_clients_files_do() {
    let (clang, mut successes) = (clang(), 0);
    for seed in 0..100 {
        let (random, machines) = (&mut Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let [client, server] = ["client/home", "server"].map(|name| machines.path().join(name));
        fs::create_dir_all(&client).unwrap();
        let root = client.to_str().unwrap();
        for (index, folder) in FOLDERS.iter().enumerate() {
            fs::create_dir_all(client.join(folder)).unwrap();
            for (stem, next) in NAMES.iter().zip(1..) {
                let file = client.join(folder).join(format!("{stem}.h"));
                match random.u8(..6) {
                    0 | 1 => {}
                    // Clang 15 gives a file with two names the neighbours of the first that it meets, and later
                    // releases do not. So only the last header, which includes no neighbour, has two.
                    2 if index > 1 && next == NAMES.len() => symlink(client.join("a/z.h"), file).unwrap(),
                    2 => {
                        let target = client.join(format!("store/{stem}{index}"));
                        save(&target, text(random, &format!("{stem}{index}"), next, root));
                        symlink(target, file).unwrap();
                    }
                    _ => save(&file, text(random, &format!("{stem}{index}"), next, root)),
                }
            }
        }
        symlink("b/sub", client.join("link")).unwrap();
        let folders: String =
            (0..3).map(|_| format!("-I {} ", pick(random, &["a", "b", "link", ".", "a/"]))).collect();
        let options = format!("{folders} -D FROM_OPTIONS={}", pick(random, &["a", "link/..", root]));
        let dialect = Dialect {
            separators: " ".into(),
            searches_current_folder_first: random.bool(),
            has_source_in_current_folder: random.bool(),
            ..Dialect::default()
        };
        let (source, own) = (text(random, "source", 0, root), format!("-DDRIVERS_OWN={}", random.u8(..2)));
        let file =
            if dialect.has_source_in_current_folder { client.join("k.cl") } else { server.join("a/b/k.cl") };
        save(&file, &source);
        let (before, after) = if dialect.searches_current_folder_first { ("-I.", "") } else { ("", "-I.") };
        let direct = preprocess(&clang, &client, &file, &format!("{own} {before} {options} {after}"));
        // Clang 15 stumbles over a splice before the closing bracket of `__has_include`.
        if String::from_utf8_lossy(&direct.stderr).contains("failure when lexing a numeric literal") {
            continue;
        }

        let (source, dialect) = (bytes::Bytes::from(source), Some(&dialect));
        save(&server.join("k.cl"), rewrite(&source));
        let prepared =
            prepare(Build { source, embedded: &[], options: options.as_bytes(), dialect, current: &client })
                .unwrap();
        let includes = prepared.includes.unwrap_or_default();
        let staged = |name: &[u8]| server.join(CLIENT_ROOT).join(path(&name[1..]));
        includes.folders.iter().for_each(|folder| fs::create_dir_all(staged(folder)).unwrap());
        includes.files.iter().for_each(|file| save(&staged(&file.path), &file.contents));
        fs::remove_dir_all(&client).unwrap();
        let options = format!("{own} -I. {}", String::from_utf8(prepared.options).unwrap());
        let remote = preprocess(&clang, &server, Path::new("k.cl"), &options);

        let words = |output: &Output| {
            let text = String::from_utf8_lossy(&output.stdout);
            output.status.success().then(|| text.split_whitespace().collect::<Vec<_>>().join(" "))
        };
        let errors = String::from_utf8_lossy(&[&direct.stderr[..], &remote.stderr].concat()).into_owned();
        assert_eq!(words(&direct), words(&remote), "seed {seed}: {errors}");
        successes += usize::from(direct.status.success());
    }
    assert!(successes > 60, "only {successes} of the programs were valid");
}

/// Tokens with balanced brackets, which may use `parameters`.
fn soup(random: &mut Rng, parameters: &[&str], depth: usize) -> String {
    let mut text = String::new();
    for _ in 0..random.usize(..4) {
        text += pick(random, &["", " "]);
        text += &match random.u8(..10) {
            0..3 if !parameters.is_empty() => format!("{} ", pick(random, parameters)),
            3 if !parameters.is_empty() => format!("#{}/", pick(random, parameters)),
            4 if !parameters.is_empty() => {
                format!("/{}##{}/", pick(random, parameters), pick(random, parameters))
            }
            5 if depth > 0 => format!("/F({})", soup(random, parameters, depth - 1)),
            6 if depth > 0 => {
                format!("/G({},{})", soup(random, parameters, depth - 1), soup(random, parameters, 0))
            }
            _ => pick(random, &["-A-", "B ", "A ", "F ", "1.h ", "\"a\\\"b\"", "(n)", "n-"]).into(),
        }
        .replace('/', "-");
    }
    text
}

#[test]
fn macros_expand_as_clangs_do() {
    let (random, folder) = (&mut Rng::with_seed(1), tempfile::tempdir().unwrap());
    let cases: Vec<_> = (0..2000)
        .map(|_| {
            let heads = [("A", &[][..]), ("B", &[]), ("F(x)", &["x"]), ("G(x, ...)", &["x", "__VA_ARGS__"])];
            let define = |(head, parameters)| format!("#define {head} {}\n", soup(random, parameters, 1));
            (heads.map(define).concat(), soup(random, &[], 2))
        })
        .collect();
    let case = |(definitions, operand): &(String, String)| {
        format!("{definitions}Q(({operand}))\n#undef A\n#undef B\n#undef F\n#undef G\n")
    };
    save(&folder.path().join("k.cl"), STRING.to_owned() + &cases.iter().map(case).collect::<String>());
    let output = preprocess(&clang(), folder.path(), Path::new("k.cl"), "");
    let (printed, errors) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    let printed: Vec<_> = printed.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    assert_eq!(printed.len(), cases.len());
    let mut compared = 0;
    for (index, ((definitions, operand), wanted)) in cases.into_iter().zip(printed).enumerate() {
        if errors.contains(&format!("k.cl:{}:", 7 + 9 * index)) {
            continue;
        }
        let (mut macros, text) = (Macros::default(), bytes::Bytes::from(definitions.clone()));
        directives::scan(&text, RawStrings::Never)
            .definitions
            .into_iter()
            .for_each(|range| macros.define(text.slice(range)));
        let results = macros.expansions(format!("({operand})").as_bytes(), None, &mut (1 << 20)).results;
        let ours = results.first().map(|result| stringify(&result.tokens).text);
        assert_eq!(
            ours.as_deref().map(String::from_utf8_lossy),
            Some(wanted.into()),
            "\n{definitions}{operand}"
        );
        compared += 1;
    }
    assert!(compared > 1000, "only {compared} of the cases were valid");
}
