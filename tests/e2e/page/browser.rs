//! Headless Chromium, driven as a user would: with the mouse and the keyboard.
//!
//! It speaks the DevTools protocol over two pipes. Each message is JSON, and ends with a zero byte.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::fs::MetadataExt,
    process::{Child, ChildStdout, Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);
const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];

pub struct Browser {
    process: Child,
    messages: mpsc::Receiver<Value>,
    session: Option<Value>,
    last_id: u64,
    folder: TempDir,
    /// Every address that a page has asked for, its own included.
    pub requests: Vec<String>,
}

impl Browser {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Chromium wants the pipes as descriptors 3 and 4, and a shell can put them there.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 </dev/null >/dev/null"#, "sh"]).args(FLAGS);
        command.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
        // Chromium refuses to start as root with its sandbox.
        if folder.path().metadata().unwrap().uid() == 0 {
            command.arg("--no-sandbox");
        }
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let messages = read_messages(process.stdout.take().unwrap());

        let mut browser = Self { process, messages, session: None, last_id: 0, folder, requests: Vec::new() };
        let tab = browser.call("Target.createTarget", &json!({"url": "about:blank"}));
        let attached = browser.call("Target.attachToTarget", &json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        for reports in ["Runtime.enable", "Log.enable", "Network.enable"] {
            browser.call(reports, &json!({}));
        }
        browser.resize(1400, 1000);
        browser
    }

    /// A browser that shows `page`, with a link that ends in `fragment`.
    pub fn showing(page: &str, fragment: &str) -> Self {
        let mut browser = Self::start();
        browser.open(page, fragment);
        browser
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", &screen);
    }

    /// Opens `page` with a link that ends in `fragment`, and waits until it shows a step.
    pub fn open(&mut self, page: &str, fragment: &str) {
        let path = self.folder.path().join(format!("{}.html", self.last_id));
        std::fs::write(&path, page).unwrap();
        self.call("Page.navigate", &json!({"url": format!("file://{}{fragment}", path.display())}));
        self.wait_for("#now", "Step ");
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let request = json!({"expression": expression, "awaitPromise": true, "returnByValue": true});
        let mut answer = self.call("Runtime.evaluate", &request);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer:#}");
        answer["result"]["value"].take()
    }

    /// The visible text of each element that matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let expression = format!("[...document.querySelectorAll({})].map((it) => it.innerText)", json!(selector));
        serde_json::from_value(self.evaluate(&expression)).unwrap()
    }

    /// The colour in which the first element that matches is written.
    pub fn colour(&mut self, selector: &str) -> Value {
        self.evaluate(&format!("getComputedStyle(document.querySelector({})).color", json!(selector)))
    }

    /// Whether the first element that matches can be seen from top to bottom without scrolling.
    pub fn has_on_screen(&mut self, selector: &str) -> bool {
        let place = format!("document.querySelector({}).getBoundingClientRect()", json!(selector));
        self.evaluate(&format!("{place}.top >= 0 && {place}.bottom <= innerHeight")) == true
    }

    /// Waits until `condition`, which is JavaScript, holds. False if it does not in time.
    pub fn comes_true(&mut self, condition: &str) -> bool {
        let expression = format!(
            "(async () => {{
                const deadline = Date.now() + {};
                while (!({condition}) && Date.now() < deadline) await new Promise(requestAnimationFrame);
                return Boolean({condition});
            }})()",
            PATIENCE.as_millis() / 2
        );
        self.evaluate(&expression) == true
    }

    #[track_caller]
    pub fn wait_for(&mut self, selector: &str, text: &str) {
        let condition = format!("document.querySelector({})?.innerText.includes({})", json!(selector), json!(text));
        assert!(self.comes_true(&condition), "{selector} lacks {text:?}: {:#?}", self.texts(selector));
    }

    /// Clicks on the middle of the first element that matches and holds `text`.
    pub fn click(&mut self, selector: &str, text: &str) {
        let place = self.evaluate(&format!(
            "{{
                const target = [...document.querySelectorAll({})].find((it) => it.innerText.includes({}));
                if (!target) throw new Error('there is nothing like that to click');
                target.scrollIntoView({{ block: 'center' }});
                const {{ x, y, width, height }} = target.getBoundingClientRect();
                [x + width / 2, y + height / 2]
            }}",
            json!(selector),
            json!(text)
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", &event);
        }
    }

    /// `key` is a name such as `End`, or a letter. A capital letter comes with Shift.
    pub fn press(&mut self, key: &str) {
        let shift = if key.len() == 1 && key.chars().all(char::is_uppercase) { 8 } else { 0 };
        self.call("Input.dispatchKeyEvent", &json!({"type": "keyDown", "key": key, "modifiers": shift}));
    }

    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", &json!({"text": text}));
    }

    /// Also fails if the page's script has thrown an error, or has tried something that the page's policy forbids.
    fn call(&mut self, method: &str, parameters: &Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        let advice = "install Chromium (Debian: chromium), or name it in CHROMIUM";
        self.process.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes()).expect(advice);
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).expect(advice);
            assert!(message["error"].is_null() && message["method"] != "Runtime.exceptionThrown", "{message:#}");
            assert!(message["params"]["entry"]["source"] != "security", "{message:#}");
            if message["method"] == "Network.requestWillBeSent" {
                self.requests.push(message["params"]["request"]["url"].as_str().unwrap().to_owned());
            }
            if message["id"] == self.last_id {
                return message["result"].take();
            }
        }
    }
}

/// On a thread of its own, so that waiting for a message can have a time limit.
fn read_messages(pipe: ChildStdout) -> mpsc::Receiver<Value> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        for message in BufReader::new(pipe).split(0).map_while(Result::ok) {
            _ = sender.send(serde_json::from_slice(&message).unwrap_or_default());
        }
    });
    receiver
}

impl Drop for Browser {
    /// Chromium stops all its processes when its pipe is closed. The other pipe ends when it has.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        while self.messages.recv_timeout(PATIENCE).is_ok() {}
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
