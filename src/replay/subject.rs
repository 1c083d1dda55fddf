//! What a request is about.

use crate::{
    client::{ApiPath, query_parameter},
    recording::{Call, JsonText},
};

impl Call {
    pub(crate) fn is_an_apply(&self) -> bool {
        self.content_type.as_ref().is_some_and(|kind| kind.contains("apply"))
    }

    /// Its reply shows an object that was never stored.
    pub(crate) fn is_a_dry_run(&self) -> bool {
        self.parameter("dryRun").is_some()
    }

    pub(crate) fn is_write(&self) -> bool {
        self.method != "GET"
    }

    /// What it is about: the same for requests that may stand for each other, and fit to be shown.
    pub(crate) fn subject(&self) -> String {
        let mut path = self.path.split('?').next().unwrap_or_default().to_owned();
        let body = self.body.as_ref().filter(|_| self.method == "POST").map(JsonText::parse).unwrap_or_default();
        let text = |pointer| body.pointer(pointer)?.as_str();
        let mut about = Vec::new();
        let has_a_name = || ApiPath::parse(&self.path).is_some_and(|route| route.name.is_some());
        if !self.is_write() {
            let shown = |name| Some(format!("{name}={}", self.parameter(name)?));
            about
                .extend(["watch", "sendInitialEvents", "labelSelector", "fieldSelector"].into_iter().filter_map(shown));
            // A request for the server's version must not take the answer that was recorded for a whole list.
            about.extend(shown("limit").filter(|limit| limit == "limit=1"));
        } else if !self.is_about_an_event() {
            let name = text("/metadata/name").or(text("/metadata/generateName"));
            about.extend(name.map(str::to_owned));
        } else if let Some((events, name)) = path.rsplit_once('/').filter(|_| has_a_name()) {
            // An Event is named after its object and the time.
            path = format!("{events}/{}.*", name.rsplit_once('.').unwrap_or_default().0);
        } else {
            about.extend(
                [text("/involvedObject/name"), text("/regarding/name"), text("/reason")]
                    .into_iter()
                    .flatten()
                    .map(str::to_owned),
            );
        }
        let about = if about.is_empty() { String::new() } else { format!(" ({})", about.join(", ")) };
        format!("{}{} {path}{about}", self.to.as_ref().map(|to| format!("{to}: ")).unwrap_or_default(), self.method)
    }

    /// A back end may have a path `/api/v1/events/42` too, but no namespace in it.
    pub(crate) fn is_about_an_event(&self) -> bool {
        ApiPath::parse(&self.path).is_some_and(|route| route.is_about_events() && route.namespace.is_some())
    }

    pub(crate) fn parameters(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.path.split_once('?').unwrap_or_default().1.as_bytes())
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<String> {
        query_parameter(&self.path, name)
    }
}
