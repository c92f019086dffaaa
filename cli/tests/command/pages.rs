//! The pages of HTML, as a browser builds them.

use crate::*;

const NAME: &str = "<img src=x>";

/// Shows the page on a narrow screen, and then puts what it finds in its own place.
const PHONE: &str = r#"<iframe src="page.html" width="360" onload="
    const page = this.contentDocument, root = page.documentElement, found = document.createElement('xmp');
    const sizes = [...page.body.querySelectorAll('*')].map(it => parseFloat(this.contentWindow.getComputedStyle(it).fontSize));
    found.textContent = `${root.scrollWidth <= root.clientWidth ? 'fits' : 'too wide'}, with ${page.querySelectorAll('img, script, link, a').length} `
        + `foreign elements and text from ${Math.min(...sizes)}px: ${page.body.innerHTML}`;
    document.body.append(found)"></iframe>"#;

/// The page's body, after Chromium has loaded it and found that it fits a phone.
fn opened(subcommand: &str) -> String {
    let records = std::fs::read_to_string(RECORDS.replace("schema-1", "schema-1-facts")).unwrap();
    let long_name = NAME.to_owned() + &"x".repeat(200);
    let peaks = peaks::line(1, 0, &long_name, 4096, 1024)
        + &peaks::line(2, 0, NAME, 100, 100).replace("\"kills\":0", "\"kills\":1");
    let peaks =
        peaks + &peaks::line(2, 0, NAME, 300, 200).replace("\"restarts\":0", "\"restarts\":1");
    let input = if subcommand == "peaks" {
        peaks
    } else {
        records.replace("python3", NAME) + inputs::FULL_NODE + &peaks
    };
    let page = feed(&mut command(&[subcommand, "--format", "html", RECORDS, "-"]), input);
    let folder = tempfile::tempdir().unwrap();
    write(folder.path().join("page.html"), &page.ends(0, "<!DOCTYPE html>").out);
    write(folder.path().join("phone.html"), PHONE);

    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args([
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--dump-dom",
    ]);
    chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    let shown = feed(chromium.arg(folder.path().join("phone.html")), "").out;
    let (_, document) =
        shown.split_once("<xmp>fits, with 0 foreign elements and text from 14px: ").expect(&shown);
    assert!(document.contains("&lt;img src=x&gt;"), "{document}");
    document.into()
}

#[test]
#[ignore = "needs Chromium: run `make test`"]
fn a_kills_page_shows_what_held_the_memory_and_how_it_grew() {
    let document = opened("explain");
    for text in [
        "<h3>What held the memory</h3><ul",
        "<h3>How it grew</h3><ul",
        "uid 500)</span> <span class=\"value\">6G",
        "user root (uid 0)",
    ] {
        assert!(document.contains(text), "{text} in {document}");
    }
}

#[test]
#[ignore = "needs Chromium: run `make test`"]
fn the_summarys_page_has_its_charts() {
    let document = opened("summary");
    for text in [
        "Kills per",
        ": &lt;img",
        "node2.example</span>",
        "no date for 1 kill",
        "had 100M, may need ",
        "Succeeded with more memory",
    ] {
        assert!(document.contains(text), "{text} in {document}");
    }
}

#[test]
#[ignore = "needs Chromium: run `make test`"]
fn the_page_of_peaks_has_request_against_need_and_the_trend() {
    let document = opened("peaks");
    for text in [
        "Memory asked for per",
        ">root</span>",
        "asks for 4G, holds 1G; 3.0 GiB-hours unused in 1 job",
        "Succeeded with more memory",
    ] {
        assert!(document.contains(text), "{text} in {document}");
    }
}
