//! The pages' files, which are part of the binary.

use berth_server::reply;
use bytes::Bytes;
use http::{Response, StatusCode};

use crate::refusal::Refusal;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../assets/", $name)))),*]
    };
}

const PAGE: &str = include_str!("../assets/index.html");
const FILES: &[(&str, &str)] = files![
    "access.js",
    "app.js",
    "budgets.js",
    "charts.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "live.js",
    "pages/capacity.js",
    "pages/lists.js",
    "pages/overview.js",
    "pages/past.js",
    "pages/queue.js",
    "pages/schedule.js",
    "pages/topology.js",
    "pages/what-if.js",
    "pages/workload.js",
    "parts.js",
    "routes.js",
    "shell.js",
    "timeline.js",
    "style.css",
];

/// Every path outside `/assets/` is the one page, whose script knows the routes.
pub(crate) fn serve(path: &str) -> Result<Response<Bytes>, Refusal> {
    let Some(name) = path.strip_prefix("/assets/") else {
        return Ok(reply(StatusCode::OK, "text/html; charset=utf-8", PAGE));
    };
    let (_, content) =
        FILES.iter().find(|(own, _)| *own == name).ok_or_else(|| Refusal::no_such("file", name))?;
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(reply(StatusCode::OK, content_type, *content))
}
