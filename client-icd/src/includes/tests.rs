//! What is sent, and that hostile input is bounded. `oracle` compares the whole with a real preprocessor.

mod oracle;

use std::fs;
use std::path::Path;

use telecl_proto::limits::INCLUDED_FILES;

use super::{Build, Prepared, prepare};

fn save(file: &Path, text: impl AsRef<[u8]>) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
}

fn prepare_in(current: &Path, source: &str, options: &str) -> Prepared {
    let source = source.to_owned().into();
    prepare(Build { source, embedded: &[], options: options.as_bytes(), dialect: None, current }).unwrap()
}

/// The names of the files that a build in a home folder sends. Each file has its name in its first line.
fn sent(source: &str, options: &str) -> Vec<String> {
    let home = tempfile::tempdir().unwrap();
    let files = [
        ("a.h", "#include \"lib/b.txt\""),
        ("lib/b.txt", ""),
        ("lib/c.cl", ""),
        ("lib/v7.h", ""),
        ("lib/v7.txt", ""),
        ("it's here/d.h", ""),
        (".ssh/key.h", ""),
        ("id_rsa", ""),
        (".env.h", ""),
    ];
    files.iter().for_each(|(name, text)| save(&home.path().join(name), format!("//name {name}\n{text}")));
    let staged = prepare_in(home.path(), source, options).includes.unwrap_or_default().files;
    let name = |contents: &[u8]| {
        Some(str::from_utf8(contents).ok()?.split_once("//name ")?.1.lines().next()?.into())
    };
    let mut names: Vec<_> = staged.iter().filter_map(|file| name(&file.contents)).collect();
    names.sort();
    names
}

const STRING: &str = "#define S(x) #x\n#define Q(x) S(x)\n";

#[test]
fn only_the_files_that_are_named_are_sent() {
    assert_eq!(sent("#include <a.h>", "-I ."), ["a.h", "lib/b.txt"]);
    assert_eq!(sent("#include FILE", "-I lib -DFILE=<c.cl>"), ["lib/c.cl"]);
    assert_eq!(sent("#include FILE", r#"-DFILE=\".ssh/key.h\""#), [".ssh/key.h"]);
    assert_eq!(sent("#define IN(f) <lib/f>\n#include IN(b.txt)", "-I ."), ["lib/b.txt"]);
    for source in [
        "kernel void k() {}",
        "#ifdef __HOOK\n#include __HOOK\n#endif",
        "#include PASTE(x, y)",
        "#if 0\n#if 1\n#else\n#include \"id_rsa\"\n#endif\n#endif",
        "#if __has_include(\"id_rsa\")\n#endif",
        "/*\n#include \"id_rsa\"\n*/ // \\\n#include \"id_rsa\"",
        &format!("{STRING}#include Q(lib/missing.h)"),
    ] {
        assert_eq!(sent(source, "-I ."), [""; 0], "{source}");
    }
}

#[test]
fn a_name_that_only_the_driver_knows_sends_the_visible_sources_that_it_may_be() {
    let paste = format!("{STRING}#define P(a, b) a##b\n#define J(a, b) P(a, b)\n");
    assert_eq!(sent(&format!("{paste}#include Q(lib/J(v, __ARCH__).h)"), ""), ["lib/v7.h"]);
    assert_eq!(sent(&format!("{paste}#include Q(lib/J(v, __ARCH__).txt)"), ""), [""; 0]);
    assert_eq!(sent(&format!("{paste}#include J(FOR, __ARCH__)"), ""), [""; 0]);
    assert_eq!(
        sent(&format!("{paste}#include J(FOR, __ARCH__)"), "-I ."),
        ["a.h", "it's here/d.h", "lib/b.txt", "lib/c.cl", "lib/v7.h"]
    );
}

#[test]
fn a_server_that_names_no_dialect_gets_the_folders_however_they_are_quoted() {
    for options in [r#"-I "it's here""#, r"-I it's\ here"] {
        assert_eq!(sent("#include <d.h>", options), ["it's here/d.h"], "{options}");
    }
    assert_eq!(sent("#include <c.cl>", "-I 'lib'"), ["lib/c.cl"]);
}

#[test]
fn a_branch_with_too_many_headers_leaves_room_for_the_rest() {
    let home = tempfile::tempdir().unwrap();
    let mut many = String::new();
    for index in 0..INCLUDED_FILES {
        save(&home.path().join(format!("{index}.h")), "");
        many += &format!("#include \"{index}.h\"\n");
    }
    save(&home.path().join("many.h"), many);
    save(&home.path().join("needed.h"), "the needed text");
    let prepared =
        prepare_in(home.path(), "#ifdef MANY\n#include \"many.h\"\n#endif\n#include \"needed.h\"", "");
    let staged = prepared.includes.unwrap().files;
    assert!(staged.iter().any(|file| file.contents.ends_with(b"the needed text")));
    assert_eq!(staged.len(), INCLUDED_FILES + 2);
    let log = prepared.names.restore(b"'telecl_client_root/telecl_site_3_19999' file not found\0");
    assert_eq!(
        str::from_utf8(&log).unwrap(),
        "'19999.h' file not found\nTeleCL did not send the header \"19999.h\": a build may include 20000 files at most\n\0"
    );
}

#[test]
fn a_log_that_ignores_line_directives_gets_the_clients_names_and_lines() {
    let home = tempfile::tempdir().unwrap();
    save(&home.path().join("lib/a.h"), "\n#error here");
    let names = prepare_in(home.path(), "#include <a.h>\n#include HOOK(1)", "-I lib").names;
    let log = "In file included from <kernel>:1:\nIn file included from /telecl_site_0_0:1:\n\
        /telecl_file_2:4:2: error: here\n#include __telecl_name(telecl_site_0_1,(HOOK(1)))\ntelecl_other\n\0";
    assert_eq!(
        str::from_utf8(&names.restore(log.as_bytes())).unwrap(),
        "In file included from <kernel>:1:\nlib/a.h:2:2: error: here\n#include HOOK(1)\ntelecl_other\n\0"
    );
}

#[test]
fn unicode_white_space_is_space_in_every_spelling() {
    for space in
        ["\u{a0}", "\u{85}", "\u{180e}", "\u{3000}", r"\u00a0", r"\U00002003", r"\u{A0}", r"\N{EM SPACE}"]
    {
        let source = format!("{space}#{space}define{space}N{space}<c.cl>\n{space}#include{space}N{space}");
        assert_eq!(sent(&source, "-I lib"), ["lib/c.cl"], "{space:?}");
    }
    assert_eq!(sent("\u{e9}#include <c.cl>\n#include\u{e9} <c.cl>", "-I lib"), [""; 0]);
}

#[test]
fn a_name_that_begins_with_the_drivers_macro_sends_only_numbers_from_the_current_folder() {
    assert_eq!(sent(&format!("{STRING}#include Q(__COUNTER__.h)"), ""), [""; 0]);
}

#[test]
fn a_raw_string_is_left_alone_or_the_build_is_refused() {
    let is_refused = |source: &'static str, options: &str| {
        let (source, current) = (source.into(), Path::new("/dev/null"));
        prepare(Build { source, embedded: &[], options: options.as_bytes(), dialect: None, current }).is_err()
    };
    let (raw, plain) = ("u8R\"x(\n)\"\n#include <a.h>\n)x\"", "R\"(\"\n#include <a.h>\n\")\"");
    assert_eq!(super::rewrite(&raw.into()), raw);
    assert_ne!(super::rewrite(&plain.into()), plain);
    assert!(!is_refused(raw, "-cl-std=CLC++2021") && !is_refused(plain, ""));
    assert!(is_refused(raw, "-cl-std=CL2.0") && is_refused(plain, "-cl-std=clc++"));
}

#[test]
fn the_source_includes_itself_only_under_the_drivers_name_for_it() {
    assert_eq!(super::rewrite(&"#include __FILE__".into()), "#include __FILE__");
    for first in ["#line 1 \"a.h\"", "# 1 \"a.h\"", "#define __FILE__ \"a.h\""] {
        let source = format!("{first}\n#include __FILE__");
        assert_ne!(super::rewrite(&source.clone().into()), source);
    }
}

/// Without limits on the work, each of these sources would take years or overflow the stack.
#[test]
fn hostile_text_is_bounded_and_spoils_nothing_else() {
    let lines = |count, line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>();
    let sources = [
        lines(64, &|n| format!("#define A{n} A{0} A{0}\n", n + 1)) + "#include A0",
        lines(64, &|n| format!("#define A{n}(x) A{}(x##x)\n", n + 1)) + "#include A0(a)",
        lines(64, &|n| format!("#define A{n} a\n#define A{n} b\n"))
            + "#include <"
            + &lines(64, &|n| format!("A{n}/")),
        format!("#define F(x) x\n#include {}a{}", "F(".repeat(100_000), ")".repeat(100_000)),
        format!("#define F(...) {}{}\n#include F(a)", "__VA_OPT__(".repeat(10_000), ")".repeat(10_000)),
        lines(100_000, &|n| format!("#define A{n} A{}\n", n + 1)) + "#include A0",
        "#include \"cycle.h\"".into(),
        format!("#if {}", "__has_include(".repeat(100_000)),
        format!("#include <{}a", "\\ ".repeat(500_000)),
    ];
    let home = tempfile::tempdir().unwrap();
    save(
        &home.path().join("cycle.h"),
        "#include \"./cycle.h\"\n#include \"loop/cycle.h\"\n#include __FILE__",
    );
    save(&home.path().join("needed.h"), "the needed text");
    std::os::unix::fs::symlink(".", home.path().join("loop")).unwrap();
    for source in sources {
        let source = format!("{source}\n{STRING}#include Q(needed.h)");
        let staged = prepare_in(home.path(), &source, "").includes.unwrap_or_default().files;
        let has_needed = staged.iter().any(|file| file.contents.ends_with(b"the needed text"));
        assert!(has_needed && staged.len() < 9, "{source:.80}");
    }
}
