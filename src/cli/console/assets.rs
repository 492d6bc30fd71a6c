//! The page's files, which are part of the binary.

use http::StatusCode;

use super::reply::{Reply, refuse, typed};

macro_rules! files {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("web/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "actions.js",
    "api.js",
    "charts.js",
    "diff.js",
    "dom.js",
    "drawings.css",
    "format.js",
    "graph.js",
    "health.js",
    "icon.svg",
    "layout.css",
    "main.js",
    "pages/call.js",
    "pages/calls.js",
    "pages/code.js",
    "pages/durable.js",
    "pages/editor.js",
    "pages/environments.js",
    "pages/errors.js",
    "pages/function.js",
    "pages/functions.js",
    "pages/languages.js",
    "pages/logs.js",
    "pages/overview.js",
    "pages/platform.js",
    "pages/run.js",
    "pages/steps.js",
    "pages/triggers.js",
    "pages/versions.js",
    "pages/workflows.js",
    "parts.css",
    "place.js",
    "start.js",
    "store.js",
    "widgets.js",
];

/// Every screen's address gives the one page, so that it survives a reload.
pub fn find(path: &str) -> Reply {
    let Some(name) = path.strip_prefix("/web/") else {
        return typed("text/html; charset=utf-8", include_str!("web/index.html"));
    };
    let Some((_, content)) = FILES.iter().find(|(known, _)| *known == name) else {
        return refuse(StatusCode::NOT_FOUND, "the console has no such file");
    };
    let type_ = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    typed(type_, *content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_the_page_is_served() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/cli/console/web/");
        let found = Vec::from_iter(glob::glob(&format!("{folder}**/*.*")).unwrap().flatten());
        assert!(found.len() > FILES.len());
        for file in found
            .iter()
            .filter(|it| !it.ends_with("index.html") && !it.ends_with("package.json"))
        {
            let name = file.strip_prefix(folder).unwrap().display();
            assert_eq!(
                find(&format!("/web/{name}")).status(),
                StatusCode::OK,
                "{name}"
            );
        }
    }
}
