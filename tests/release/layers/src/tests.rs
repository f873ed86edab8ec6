//! Each rule on a tiny crate.

use crate::figures::figures;
use crate::parse::Tree;
use crate::rules::check;

const NOTE: &str = "| row | modules | job |
| 1 | `low` | Values. |
| 2 | `left`, `right` | Neither imports the other. |";

/// The crate that each test changes, by replacing or adding files.
const SOUND: &[(&str, &str)] = &[
    ("lib.rs", "mod low; mod left; mod right; pub use low::A; pub use left::Left;"),
    (
        "low/mod.rs",
        "mod a; mod b; mod c; pub use a::A; pub(crate) use b::{B as Bee, make}; pub use c::*;",
    ),
    ("low/a.rs", "pub struct A;"),
    ("low/b.rs", "use super::A; pub struct B(A); pub fn make() {}"),
    ("low/c.rs", "pub struct C(super::Bee);"),
    ("left.rs", "use crate::low::{A, C}; pub struct Left(A, C);"),
    ("right.rs", "pub struct Right;"),
];

fn tree(changes: &[(&str, &str)]) -> Tree {
    let read = |file: &str| {
        let found = changes.iter().chain(SOUND).find(|(name, _)| *name == file);
        found.map(|(_, text)| text.to_string())
    };
    Tree::load(&read).unwrap()
}

fn problems(changes: &[(&str, &str)]) -> Vec<String> {
    check(&tree(changes), NOTE)
}

#[test]
fn a_sound_crate_passes() {
    assert_eq!(problems(&[]), [""; 0]);
}

#[test]
fn a_later_row_is_found_however_it_is_spelt() {
    for text in [
        "use crate::{right::{Right as Other}};",
        "fn f() { let _ = crate::right::Right; }",
        "fn f() { use super::super::right::Right; }",
        "fn f(_: Vec<crate::right::Right>) {}",
        "fn f() { vec![(1, crate::right::Right)]; }",
        "macro_rules! m { () => { $crate::right::Right } }",
        "macro_rules! m { () => { use crate::{right::Right}; } }",
        "mod inner { impl crate::right::Right {} }",
    ] {
        let expected = ["later row: low/a.rs -> right.rs: Right"];
        assert_eq!(problems(&[("low/a.rs", text)]), expected, "{text}");
    }
}

#[test]
fn lib_rs_hides_no_row() {
    let found = problems(&[("right.rs", "use crate::Left;")]);
    assert_eq!(
        found,
        ["same row: right.rs -> left.rs: Left", "through lib.rs: right.rs: crate::Left"]
    );
}

#[test]
fn an_import_through_lib_rs_fails() {
    for (text, path) in [
        ("use crate::A;", "crate::A"),
        ("fn f() { super::A::new(); }", "super::A"),
        ("use crate::*;", "crate::*"),
    ] {
        assert_eq!(problems(&[("right.rs", text)]), [format!("through lib.rs: right.rs: {path}")]);
    }
}

#[test]
fn an_exported_macro_may_go_through_lib_rs() {
    let text = "#[macro_export] macro_rules! m { () => { $crate::A } } use crate::m as n;";
    assert_eq!(problems(&[("right.rs", text)]), [""; 0]);
}

#[test]
fn a_circle_is_followed_through_renames_and_globs() {
    let circle = "circle:
    low/a.rs -> low/c.rs: C
    low/b.rs -> low/a.rs: A
    low/c.rs -> low/b.rs: B";
    for text in [
        "pub struct A(crate::low::C);",
        "use super::c; pub struct A(c::C);",
        "use super::*; pub struct A(C);",
    ] {
        assert_eq!(problems(&[("low/a.rs", text)]), [circle], "{text}");
    }
}

#[test]
fn a_mod_rs_imports_only_what_its_own_code_uses() {
    let with = |code: &str| {
        let index = format!("mod a; pub use a::{{A, make}}; pub struct C; {code}");
        problems(&[
            ("low/mod.rs", &index),
            ("low/a.rs", "pub struct A(super::C); pub fn make() {}"),
        ])
    };
    assert_eq!(with("fn f(make: u8) -> u8 { make }"), [""; 0]);
    let circle = "circle:\n    low/a.rs -> low/mod.rs: C\n    low/mod.rs -> low/a.rs: make";
    assert_eq!(with("fn f() { make() }"), [circle]);
}

#[test]
fn tests_comments_strings_and_visibilities_import_nothing() {
    let text = r#"/// [`crate::Left`]
        pub(in crate::low) const A: &str = "crate::Left";
        #[cfg(test)] mod absent;
        #[cfg(all(test, unix))] mod tests { use crate::Left; }"#;
    assert_eq!(problems(&[("low/a.rs", text)]), [""; 0]);
}

#[test]
fn a_module_needs_a_row_and_a_file() {
    let lib = ("lib.rs", r#"#[path = "extra/mod.rs"] mod __extra;"#);
    let found = problems(&[lib, ("extra/mod.rs", "mod x;"), ("extra/x.rs", "")]);
    assert_eq!(found, ["no row: docs/architecture.md does not list `extra`"]);
    assert!(Tree::load(&|file| (file == "lib.rs").then(|| "mod gone;".into())).is_err());
}

#[test]
fn figures_count_a_types_methods_in_all_files() {
    let right = "#[cfg(feature = \"x\")]\nimpl crate::low::A { pub fn a() {} fn b() {} }\n#[cfg(test)]\nmod tests {}";
    let a = "pub struct A(super::Bee); impl A { pub fn c() {} } impl super::Bee { pub fn d() {} }";
    let report = figures(&tree(&[("right.rs", right), ("low/a.rs", a)]));
    for line in [
        "lines of source: 8 in 7 files",
        "feature cfg lines: 1 in 1 files",
        "circles: 1, of 2 files; pairs that import each other: 1",
        "A (low/a.rs): 2 public, 1 private",
        "B (low/b.rs): 0 public, 1 private",
    ] {
        assert!(report.contains(line), "{line} is not in {report}");
    }
}
