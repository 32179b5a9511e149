//! What a user saw, of an HTTP call or of a command.

use std::{
    io::Write,
    process::{Command, Stdio},
    thread,
};

use serde_json::Value;

#[derive(Debug)]
pub struct Outcome {
    pub ok: bool,
    /// The HTTP status (0 without an answer), or the exit code.
    pub code: i32,
    /// The body, or standard output.
    pub out: String,
    /// The warnings, or standard error.
    pub err: String,
}

impl Outcome {
    pub fn of_command(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
        thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let code = output.status.code().unwrap_or(-1);
        Self { ok: code == 0, code, out: text(&output.stdout), err: text(&output.stderr) }
    }

    pub fn of_response(response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Self {
        let read = response.and_then(|mut response| {
            let warnings: Vec<_> =
                response.headers().get_all("warning").iter().map(|each| format!("{each:?}")).collect();
            let out = response.body_mut().with_config().limit(1 << 30).read_to_string()?;
            let status = response.status();
            Ok(Self { ok: status.is_success(), code: status.as_u16().into(), out, err: warnings.join("\n") })
        });
        read.unwrap_or_else(|error| Self { ok: false, code: 0, out: String::new(), err: error.to_string() })
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    pub fn mentions(&self, words: &str) -> bool {
        self.out.contains(words) || self.err.contains(words)
    }

    #[track_caller]
    pub fn passes(self) -> Self {
        assert!(self.ok, "{self:?}");
        self
    }

    #[track_caller]
    pub fn denied(self, reason: &str) -> Self {
        assert!(
            !self.ok && self.mentions(&format!("denied the request: {reason}:")),
            "expected {reason}: {self:?}"
        );
        self
    }

    /// Held back because the guard gave no verdict.
    #[track_caller]
    pub fn waits(self) -> Self {
        assert!(!self.ok && self.mentions("failed calling webhook"), "{self:?}");
        self
    }

    #[track_caller]
    pub fn has_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.mentions(words), "expected {words:?}: {self:?}");
        self
    }

    /// A command that fails for another reason says nothing either. So assert its outcome first.
    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(!self.mentions(words), "did not expect {words:?}: {self:?}");
        self
    }
}
