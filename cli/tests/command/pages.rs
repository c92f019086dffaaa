//! The pages of HTML, as a browser builds them.

use crate::*;

const NAME: &str = "<img src=x>";

/// The page's document, after Chromium has loaded it.
fn opened(subcommand: &str) -> String {
    let records = std::fs::read_to_string(RECORDS.replace("schema-1", "schema-1-facts")).unwrap();
    let input = records.replace("python3", NAME) + inputs::FULL_NODE;
    let page = feed(&mut command(&[subcommand, "--format", "html", RECORDS, "-"]), input);
    let folder = tempfile::tempdir().unwrap();
    write(folder.path().join("page.html"), &page.ends(0, "<!DOCTYPE html>").out);

    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args(["--disable-component-update", "--disable-sync", "--dump-dom"]);
    chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    let document = feed(chromium.arg(folder.path().join("page.html")), "").out;
    assert!(
        document.contains("&lt;img src=x&gt;</") || document.contains("&lt;img src=x&gt; "),
        "{document}"
    );
    let text =
        document.split("aria-label=\"").map(|part| part.split_once("\">").map_or(part, |it| it.1));
    assert!(
        !text.skip(1).any(|part| part.contains("<img")) && !document.contains("<script"),
        "{document}"
    );
    document
}

#[test]
#[ignore = "needs Chromium: run `make test`"]
fn a_kills_page_shows_what_held_the_memory_and_how_it_grew() {
    let document = opened("explain");
    for text in [
        "<h3>What held the memory</h3><svg",
        "<h3>How it grew</h3><svg",
        "<polygon",
        "2 x fit (uid 500): 6G",
    ] {
        assert!(document.contains(text), "{text} in {document}");
    }
}

#[test]
#[ignore = "needs Chromium: run `make test`"]
fn the_summarys_page_has_its_charts() {
    let document = opened("summary");
    assert_eq!(document.matches("<svg").count(), 4, "{document}");
    for text in ["Who needs help", "node2.example: 1 kill in 1 job", "no date for 1 kill"] {
        assert!(document.contains(text), "{text} in {document}");
    }
}
