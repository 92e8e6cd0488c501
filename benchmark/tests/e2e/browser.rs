//! Headless Chromium, driven over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    events: Vec<Value>,
    calls: u64,
    _profile: TempDir,
}

impl Browser {
    pub fn open(page: &Path) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut process = Command::new("sh")
            // The protocol runs over descriptors 3 and 4.
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "chromium", "--remote-debugging-pipe"])
            .args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1200,900"])
            // Neither the page nor the browser itself can reach anything.
            .args(["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-background-networking"])
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser =
            Self { process, replies, session: Value::Null, events: Vec::new(), calls: 0, _profile: profile };

        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attached = browser.call("Target.attachToTarget", json!({ "targetId": tab["targetId"], "flatten": true }));
        browser.session = attached["sessionId"].clone();
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Page.navigate", json!({ "url": format!("file://{}", page.display()) }));
        while browser.evaluate("location.protocol === 'file:' && document.readyState === 'complete'") != true {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": params });
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let message: Value = serde_json::from_slice(bytes.strip_suffix(&[0]).expect("Chromium ended")).unwrap();
            if message["id"] == self.calls {
                return message["result"].clone();
            }
            self.events.push(message);
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let answer = self.call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }));
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].clone()
    }

    /// A phone widens its viewport to fit a page that is too wide, which a test would then miss. So this is no phone.
    pub fn set_screen(&mut self, width: u32, height: u32, scheme: &str) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setScrollbarsHidden", json!({"hidden": true}));
        self.call("Emulation.setDeviceMetricsOverride", size);
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts = self.evaluate(&format!("[...document.querySelectorAll('{selector}')].map(it => it.innerText)"));
        serde_json::from_value(texts).unwrap()
    }

    /// Moves the mouse to the middle of an element.
    pub fn point_at(&mut self, selector: &str) -> Value {
        let mut event = self.evaluate(&format!(
            "(it => {{ it.scrollIntoView({{ block: 'center' }}); const box = it.getBoundingClientRect();
                return {{ x: box.x + box.width / 2, y: box.y + box.height / 2 }} }})(document.querySelector('{selector}'))"
        ));
        event["type"] = "mouseMoved".into();
        self.call("Input.dispatchMouseEvent", event.clone());
        event
    }

    pub fn click(&mut self, selector: &str) {
        let Value::Object(place) = self.point_at(selector) else { panic!("{selector} has no place") };
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({ "type": kind, "x": place["x"], "y": place["y"], "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Console messages, exceptions, blocked loads, and requests for anything but the page itself.
    pub fn complaints(&self) -> Vec<&Value> {
        let mut requests = 0;
        let is_complaint = |event: &&Value| match event["method"].as_str().unwrap_or_default() {
            "Runtime.consoleAPICalled" | "Runtime.exceptionThrown" | "Log.entryAdded" => true,
            "Network.requestWillBeSent" if event["params"]["request"]["url"] != "data:," => {
                requests += 1;
                requests > 1
            }
            _ => false,
        };
        self.events.iter().filter(is_complaint).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes its input, upon which it shuts down with all its helper processes.
        let _ = self.process.wait();
    }
}
